package cause

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

const (
	fromConsole = "console: "
	// maxConsole is what EC2 keeps, and maxLine is more than any rule needs.
	maxConsole, maxLine = 64 << 10, 2000
	// bootTime is how long a machine may take to start.
	bootTime = 5 * time.Minute
	// disorder is how far out of order the lines of one boot may be.
	disorder = 5 * time.Second
)

var (
	colors   = regexp.MustCompile(`\x1b\[[0-9;?]*[A-Za-z]`)
	stamp    = regexp.MustCompile(`^(?:<\d+>)?\[ ?(\d{1,9}\.\d+)\]`)
	shutdown = anyOf(powerOff, `systemd-shutdown\[1\]`, `System is rebooting`, `Reached target .*(Shutdown|Reboot)`)
)

// line is one piece of evidence, in the form that rules match.
type line struct {
	text string
	at   time.Time
	// current is set for a state that still held when it was observed, however old it is.
	current bool
	// booting is set if the console printed it early in a boot, and restarted if another boot followed.
	booting, restarted bool
}

// lines returns all the evidence, oldest first.
func (e Evidence) lines() []line {
	var all []line
	// A node that we end or reboot loses its runtime and its network on the way.
	reported := func(l line) {
		if e.RepairedAt.IsZero() || !l.at.After(e.RepairedAt) {
			all = append(all, l)
		}
	}
	for i, o := range e.Observations {
		// What the cloud said at first is taken to be as old as the fault.
		all = append(all, line{text: "cloud: " + o.Instance, at: lo.Ternary(i == 0, e.BeganAt, o.Time.Time), current: true})
		for _, c := range o.Conditions {
			at := lo.Earliest(lo.CoalesceOrEmpty(c.Since, o.Time).Time, o.Time.Time)
			reported(line{text: said(fmt.Sprintf("condition: %s=%s %s", c.Type, c.Status, c.Reason), c.Message), at: at, current: true})
		}
		for _, w := range o.Warnings {
			reported(line{text: said("event: "+w.Reason+":", w.Message), at: w.Time.Time})
		}
	}
	all = append(all, e.consoleLines()...)
	slices.SortStableFunc(all, func(a, b line) int { return a.at.Compare(b.at) })
	return all
}

func said(source, message string) string {
	if message != "" {
		source = strings.TrimRight(source, ": ") + ": " + message
	}
	return text.Clean(source, maxLine)
}

// boot is what one run of the kernel printed. Its times count from the zero time.
type boot struct {
	lines        []line
	uptime       time.Duration
	shuttingDown bool
}

// consoleLines dates the console, which only counts seconds from each boot. The first boot began when the machine was
// created, if that fits. Any other is taken to have run right up to the next, and the last up to the fault.
func (e Evidence) consoleLines() []line {
	known := lo.Latest(e.BeganAt, e.RepairedAt)
	for _, o := range e.Observations {
		known = lo.Latest(known, o.Time.Time)
	}
	var all []line
	boots, began := bootsOf(e.Console), e.BeganAt
	for i, b := range slices.Backward(boots) {
		began = began.Add(-b.uptime)
		if i == 0 && b.uptime > 0 && !e.CreatedAt.IsZero() && e.CreatedAt.Add(b.uptime).Before(known.Add(bootTime)) {
			began = e.CreatedAt
		}
		all = append(lo.Map(b.lines, func(l line, _ int) line {
			l.at, l.restarted = began.Add(l.at.Sub(time.Time{})), i < len(boots)-1
			return l
		}), all...)
	}
	return all
}

// bootsOf splits the console where the kernel's clock starts again. Of a shutdown it keeps only the announcements, since
// much fails while services stop and disks go away.
func bootsOf(console string) []*boot {
	b := &boot{}
	boots := []*boot{b}
	for raw := range strings.Lines(colors.ReplaceAllString(console[max(0, len(console)-maxConsole):], "")) {
		s := text.Clean(raw, maxLine)
		if found := stamp.FindStringSubmatch(s); found != nil {
			uptime, _ := time.ParseDuration(found[1] + "s") // the pattern admits only numbers that fit
			if uptime < b.uptime-disorder && uptime < bootTime {
				b = &boot{}
				boots = append(boots, b)
			}
			b.uptime = max(b.uptime, uptime)
		}
		announces := shutdown.MatchString(s)
		if b.shuttingDown = b.shuttingDown || announces; announces || !b.shuttingDown {
			b.lines = append(b.lines, line{text: fromConsole + s, at: time.Time{}.Add(b.uptime), booting: b.uptime > 0 && b.uptime < bootTime})
		}
	}
	return boots
}
