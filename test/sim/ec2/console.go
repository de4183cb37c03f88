package ec2

import "encoding/base64"

const consoleSize = 64 << 10

// Print adds to an instance's console.
func (c *Cloud) Print(id, output string) error {
	return c.with(id, func(i *Instance) {
		i.console += output
		i.console = i.console[max(0, len(i.console)-consoleSize):]
	})
}

func (c *Cloud) getConsoleOutput(q query) (response, *apiError) {
	instances, failure := c.visible([]string{q.Get("InstanceId")})
	if failure != nil {
		return nil, failure
	}
	i := instances[0]
	output := i.postedConsole
	if q.flag("Latest") {
		if i.Type.hypervisor() == "xen" {
			return nil, &apiError{"UnsupportedOperation", "The latest console output is not supported on this instance type."}
		}
		output = i.console
	}
	return struct {
		ID     string `xml:"instanceId"`
		Output string `xml:"output,omitempty"`
	}{i.ID, base64.StdEncoding.EncodeToString([]byte(output))}, nil
}
