package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/karpenter-repair/karpenter-repair/test/internal/command"
	"github.com/karpenter-repair/karpenter-repair/test/sim/controlplane"
)

// subject is a controller under test.
type subject struct {
	side   side
	binary string
	env    []string
	// manifests is a file to apply on top of the stock install, if any.
	manifests string
}

func newSubjects(t tools, opts options) ([]subject, error) {
	// The settings that upstream's Makefile gives its own runs. Port 0 is any free port.
	env := []string{
		"FEATURE_GATES=NodeRepair=true,StaticCapacity=true,CapacityBuffer=true", "LOG_LEVEL=debug",
		"SYSTEM_NAMESPACE=kube-system", "DISABLE_LEADER_ELECTION=true", "METRICS_PORT=0", "HEALTH_PROBE_PORT=0",
	}
	us := subject{side: ours, env: append(slices.Clone(env), fmt.Sprintf("REPAIR_ALL_NODEPOOLS=%t", opts.repairAll))}
	var err error
	if us.binary, err = existing(opts.controller); err != nil {
		return nil, err
	}
	if us.manifests, err = existing(opts.manifests); err != nil {
		return nil, err
	}
	if opts.oursOnly {
		return []subject{us}, nil
	}
	return []subject{us, {side: stock, binary: t.stock, env: env}}, nil
}

func existing(path string) (string, error) {
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("run make build manifests first: %w", err)
	}
	return filepath.Abs(path)
}

// plane is a control plane with one subject's CRDs and RBAC.
type plane struct {
	*controlplane.ControlPlane
	tools   tools
	subject subject
	dir     string
}

func startPlane(ctx context.Context, t tools, s subject) (*plane, error) {
	dir, err := os.MkdirTemp(t.logs, "plane-")
	if err != nil {
		return nil, err
	}
	p := &plane{tools: t, subject: s, dir: dir}
	// Kubernetes' own defaults, which the specs were written for.
	opts := controlplane.Options{Bin: t.controlPlane, Dir: dir, NodeGracePeriod: 50 * time.Second, PodToleration: 5 * time.Minute}
	if p.ControlPlane, err = controlplane.Start(ctx, opts); err != nil {
		return nil, err
	}
	if err := p.install(ctx); err != nil {
		p.stop()
		return nil, err
	}
	return p, nil
}

func (p *plane) install(ctx context.Context) error {
	kwok := filepath.Join(p.tools.upstreamDir, "kwok")
	rbac, err := command.Output(p.command(ctx, p.Program("helm"), "template", "karpenter", filepath.Join(kwok, "charts"), "--namespace=kube-system",
		"-s", "templates/serviceaccount.yaml", "-s", "templates/role.yaml", "-s", "templates/rolebinding.yaml",
		"-s", "templates/clusterrole.yaml", "-s", "templates/clusterrole-kwok.yaml"))
	if err != nil {
		return err
	}
	apply := p.command(ctx, p.Program("kubectl"), "apply", "--server-side", "--validate=false", "--field-manager=stock",
		"-f", filepath.Join(kwok, "charts", "crds"), "-f", filepath.Join(kwok, "apis", "crds"), "-f", "-")
	apply.Stdin = strings.NewReader(rbac)
	if _, err := command.Output(apply); err != nil {
		return err
	}
	if p.subject.manifests != "" {
		if _, err := p.kubectl(ctx, "apply", "--server-side", "--validate=false", "--force-conflicts", "-f", p.subject.manifests); err != nil {
			return err
		}
	}
	if _, err := p.kubectl(ctx, "wait", "crd", "--all", "--for=condition=Established", "--timeout=2m"); err != nil {
		return err
	}
	token, err := p.kubectl(ctx, "create", "token", "karpenter", "--namespace=kube-system", "--duration=24h")
	if err != nil {
		return err
	}
	return errors.Join(p.WriteKubeconfig(p.controllerKubeconfig(), strings.TrimSpace(token)), p.StartControllers(ctx))
}

// clean removes the pods that upstream's own clean-up can leave, which would fail the next spec's set-up.
func (p *plane) clean(ctx context.Context) error {
	_, err := p.kubectl(ctx, "delete", "replicasets,pods,events", "--all", "--force", "--grace-period=0", "--timeout=1m")
	return err
}

// stop keeps the logs and drops etcd's data, which is large.
func (p *plane) stop() {
	p.Stop()
	data, _ := filepath.Glob(filepath.Join(p.dir, "etcd-*"))
	for _, dir := range data {
		_ = os.RemoveAll(dir) // Only disk space is at stake.
	}
}

// kwokCommand runs kwok as upstream's hack/install-kwok.sh does: its "fast" stages, overridden by upstream's of the same name.
func (p *plane) kwokCommand(ctx context.Context) (*exec.Cmd, error) {
	fast := filepath.Join(p.tools.kwokDir, "kustomize", "stage")
	stages := map[string]string{}
	for _, dir := range []string{
		filepath.Join(fast, "node", "fast"), filepath.Join(fast, "node", "heartbeat-with-lease"), filepath.Join(fast, "pod", "fast"),
		filepath.Join(p.tools.upstreamDir, "hack", "kwok", "stages"),
	} {
		files, err := os.ReadDir(dir)
		if err != nil {
			return nil, err
		}
		for _, f := range files {
			if name := f.Name(); filepath.Ext(name) == ".yaml" && name != "kustomization.yaml" {
				stages[name] = "--config=" + filepath.Join(dir, name)
			}
		}
	}
	cmd := p.command(ctx, p.tools.kwok, append(slices.Sorted(maps.Values(stages)), "--kubeconfig="+p.Kubeconfig,
		"--manage-all-nodes=false", "--manage-nodes-with-annotation-selector=kwok.x-k8s.io/node=fake",
		"--node-lease-duration-seconds=40", "--cidr=10.0.0.0/24")...)
	cmd.Env = append(cmd.Env, "KUBE_FEATURE_WatchListClient=false") // etcd 3.4 cannot stream lists.
	return cmd, nil
}

func (p *plane) controllerCommand(ctx context.Context) *exec.Cmd {
	cmd := p.command(ctx, p.subject.binary)
	cmd.Env = slices.Concat(cmd.Env, p.subject.env, []string{"KUBECONFIG=" + p.controllerKubeconfig()})
	return cmd
}

func (p *plane) controllerKubeconfig() string { return filepath.Join(p.dir, "controller.kubeconfig") }

func (p *plane) kubectl(ctx context.Context, args ...string) (string, error) {
	return command.Output(p.command(ctx, p.Program("kubectl"), args...))
}

// command inherits no variable: the suite deletes what it finds, so it must never learn of the user's own cluster.
func (p *plane) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = p.dir
	cmd.Env = []string{"HOME=" + p.dir, "KUBECONFIG=" + p.Kubeconfig}
	return cmd
}
