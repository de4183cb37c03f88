package sim

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/prometheus/client_golang/api"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"

	"github.com/karpenter-repair/karpenter-repair/test/sim/internal/proc"
)

// Prometheus is a real server that scrapes one controller, and evaluates the chart's alerts, every second.
type Prometheus struct {
	promv1.API
	process *proc.Process
	ports   proc.Ports
}

const prometheusConfig = `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: karpenter, static_configs: [{targets: ["127.0.0.1:%d"]}]}]
`

// StartPrometheus runs .tools/prometheus, and waits until it is ready. Call Stop to end it.
func (c *Controller) StartPrometheus(ctx context.Context) (_ *Prometheus, err error) {
	p := &Prometheus{}
	defer func() {
		if err != nil {
			p.Stop()
		}
	}()
	ports, err := p.ports.Reserve(1)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(c.cluster.Dir, "prometheus-")
	if err != nil {
		return nil, err
	}
	config, alerts := filepath.Join(dir, "config.yaml"), filepath.Join(c.cluster.Root, "charts", "karpenter-repair", "files", "alerts.yaml")
	if err := os.WriteFile(config, fmt.Appendf(nil, prometheusConfig, alerts, c.metricsPort), 0o600); err != nil {
		return nil, err
	}
	address := fmt.Sprintf("127.0.0.1:%d", ports[0])
	client, err := api.NewClient(api.Config{Address: "http://" + address})
	if err != nil {
		return nil, err
	}
	p.API = promv1.NewAPI(client)
	if p.process, err = proc.Start(proc.Spec{
		Path: filepath.Join(c.cluster.Root, ".tools", "prometheus"), Log: filepath.Join(dir, "log"),
		Args: []string{"--config.file=" + config, "--storage.tsdb.path=" + filepath.Join(dir, "data"), "--web.listen-address=" + address},
	}); err != nil {
		return nil, fmt.Errorf("run make .tools/prometheus first: %w", err)
	}
	return p, p.process.WaitReady(ctx, func(ctx context.Context) error {
		_, err := proc.Get(ctx, "http://"+address+"/-/ready")
		return err
	})
}

// Stop ends the server.
func (p *Prometheus) Stop() {
	p.process.Kill()
	p.ports.Release()
}
