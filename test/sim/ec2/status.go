package ec2

import "time"

// Check is one of EC2's status checks.
type Check string

// The checks that the controller asks about.
const (
	InstanceCheck Check = "instance-status"
	SystemCheck   Check = "system-status"
)

// health is what DescribeInstanceStatus reports. A zero time means that the check passes.
type health struct {
	instanceFailed, systemFailed time.Time
	event                        string
}

// FailCheck makes a status check read as impaired since the given time; the zero time clears it. The controller acts
// on a check that has failed for 2 minutes, so date it back.
func (c *Cloud) FailCheck(id string, check Check, since time.Time) error {
	return c.with(id, func(i *Instance) {
		if check == SystemCheck {
			i.health.systemFailed = since
		} else {
			i.health.instanceFailed = since
		}
	})
}

// ScheduleEvent announces maintenance, by a code such as instance-retirement; the empty code clears it.
func (c *Cloud) ScheduleEvent(id, code string) error {
	return c.with(id, func(i *Instance) { i.health.event = code })
}

type checkResult struct {
	Summary string     `xml:"status"`
	Name    string     `xml:"details>item>name"`
	Status  string     `xml:"details>item>status"`
	Since   *time.Time `xml:"details>item>impairedSince"`
}

func result(failedSince time.Time) checkResult {
	if failedSince.IsZero() {
		return checkResult{"ok", "reachability", "passed", nil}
	}
	return checkResult{"impaired", "reachability", "failed", new(failedSince.UTC())}
}

func (c *Cloud) describeInstanceStatus(q query) (response, *apiError) {
	type event struct {
		Code string `xml:"code"`
	}
	type item struct {
		ID       string      `xml:"instanceId"`
		Zone     string      `xml:"availabilityZone"`
		State    wireState   `xml:"instanceState"`
		Instance checkResult `xml:"instanceStatus"`
		System   checkResult `xml:"systemStatus"`
		Events   []event     `xml:"eventsSet>item"`
	}
	var out struct {
		Items []item `xml:"instanceStatusSet>item"`
	}
	instances, failure := c.visible(q.list("InstanceId"))
	matches := q.matcher()
	for _, i := range instances {
		it := item{i.ID, i.Zone, i.State.wire(), result(i.health.instanceFailed), result(i.health.systemFailed), nil}
		attrs := attributes{
			"instance-state-name":    {string(i.State)},
			"instance-status.status": {it.Instance.Summary},
			"system-status.status":   {it.System.Summary},
		}
		if code := i.health.event; code != "" {
			it.Events, attrs["event.code"] = []event{{code}}, []string{code}
		}
		if (i.State == Running || q.flag("IncludeAllInstances")) && matches(attrs, nil) {
			out.Items = append(out.Items, it)
		}
	}
	return out, failure
}
