// Package options holds the flags and variables that we add to the stock ones.
package options

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	coreoptions "sigs.k8s.io/karpenter/pkg/operator/options"
)

// Options are parsed with the stock ones, and travel in the context as those do.
type Options struct {
	// AllNodePools treats a missing repair block as an empty one.
	AllNodePools bool
	// RecordRetention and RecordLimit bound each kind of record.
	RecordRetention time.Duration
	RecordLimit     int
	// WebhookAddress is empty while the webhook is off.
	WebhookAddress, WebhookCertDir string

	own *flag.FlagSet
}

type contextKey struct{}

// AddFlags implements upstream's Injectable.
func (o *Options) AddFlags(fs *coreoptions.FlagSet) {
	o.own = flag.NewFlagSet("repair", flag.ContinueOnError)
	o.own.BoolVar(&o.AllNodePools, "repair-all-nodepools", false, "Treat a NodePool with no spec.disruption.repair as if it had an empty one.")
	o.own.DurationVar(&o.RecordRetention, "repair-record-retention", 7*24*time.Hour, "How long a NodeTermination or a NodeIncident is kept.")
	o.own.IntVar(&o.RecordLimit, "repair-record-limit", 5000, "How many NodeTerminations, and how many NodeIncidents, are kept at most. The oldest go first.")
	o.own.StringVar(&o.WebhookAddress, "repair-webhook-address", "", "Where to serve the webhook that records who deletes nodes, such as :8443. It is off if this is empty.")
	o.own.StringVar(&o.WebhookCertDir, "repair-webhook-cert-dir", "/etc/karpenter-repair/tls", "The folder with the webhook's tls.crt and tls.key.")
	o.own.VisitAll(func(f *flag.Flag) { fs.Var(f.Value, f.Name, f.Usage) })
}

// Parse reads each flag's variable, and then the flags. Unlike upstream, it refuses a variable that it cannot read.
func (o *Options) Parse(fs *coreoptions.FlagSet, args ...string) error {
	var problems []error
	o.own.VisitAll(func(f *flag.Flag) {
		name := strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		if value := os.Getenv(name); value != "" {
			if err := f.Value.Set(value); err != nil {
				problems = append(problems, fmt.Errorf("%s: cannot read %q (the default is %q): %w", name, value, f.DefValue, err))
			}
		}
	})
	if err := errors.Join(append(problems, fs.Parse(args))...); err != nil {
		return err
	}
	return o.validate()
}

func (o *Options) validate() error {
	var problems []error
	if o.RecordRetention <= 0 {
		problems = append(problems, errors.New("--repair-record-retention (REPAIR_RECORD_RETENTION) must be above zero"))
	}
	if o.RecordLimit <= 0 {
		problems = append(problems, errors.New("--repair-record-limit (REPAIR_RECORD_LIMIT) must be above zero"))
	}
	if o.WebhookAddress != "" {
		_, port, _ := net.SplitHostPort(o.WebhookAddress)
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			problems = append(problems, fmt.Errorf("--repair-webhook-address (REPAIR_WEBHOOK_ADDRESS) must be [host]:port, not %q", o.WebhookAddress))
		}
	}
	return errors.Join(problems...)
}

// ToContext implements upstream's Injectable.
func (o *Options) ToContext(ctx context.Context) context.Context {
	return context.WithValue(ctx, contextKey{}, *o)
}

// FromContext returns the parsed options.
func FromContext(ctx context.Context) Options {
	o, _ := ctx.Value(contextKey{}).(Options)
	return o
}
