// Package options holds the flags and variables that we add to the stock ones.
package options

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"

	coreoptions "sigs.k8s.io/karpenter/pkg/operator/options"
)

// Options are parsed with the stock ones, and travel in the context as those do.
type Options struct {
	// AllNodePools treats a missing repair block as an empty one.
	AllNodePools bool

	own *flag.FlagSet
}

type contextKey struct{}

// AddFlags implements upstream's Injectable.
func (o *Options) AddFlags(fs *coreoptions.FlagSet) {
	o.own = flag.NewFlagSet("repair", flag.ContinueOnError)
	o.own.BoolVar(&o.AllNodePools, "repair-all-nodepools", false, "Treat a NodePool with no spec.disruption.repair as if it had an empty one.")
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
	return errors.Join(append(problems, fs.Parse(args))...)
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
