package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

type job struct {
	spec    *spec
	subject subject
}

type queue struct {
	mu   sync.Mutex
	jobs []job
}

func newQueue(specs []*spec, subjects []subject) *queue {
	q := &queue{}
	for _, first := range []bool{true, false} {
		for _, s := range specs {
			for _, subject := range subjects {
				if s.cannotRun == "" && slow.MatchString(s.name) == first {
					q.jobs = append(q.jobs, job{s, subject})
				}
			}
		}
	}
	return q
}

// take prefers a job that the worker's control plane, if it has one, can run: starting another is most of the CPU cost.
func (q *queue) take(p *plane) (job, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.jobs) == 0 {
		return job{}, false
	}
	i := max(0, slices.IndexFunc(q.jobs, func(j job) bool { return p != nil && j.subject.side == p.subject.side }))
	j := q.jobs[i]
	q.jobs = slices.Delete(q.jobs, i, i+1)
	return j, true
}

// runAll fills in the specs' results. Those that it was interrupted before finishing stay notRun.
func runAll(ctx context.Context, t tools, opts options, specs []*spec, subjects []subject) {
	q := newQueue(specs, subjects)
	var workers sync.WaitGroup
	for range opts.planes {
		workers.Go(func() {
			w := worker{tools: t, timeout: opts.timeout}
			defer w.dropPlane()
			for j, ok := q.take(nil); ok; j, ok = q.take(w.plane) {
				r, err := w.run(ctx, j)
				if ctx.Err() != nil {
					return
				}
				if err != nil {
					r = result{outcome: broken, detail: err.Error()}
				}
				j.spec.results[j.subject.side] = r
				fmt.Printf("%-5s %-12s %2d %s\n", j.subject.side, r, j.spec.number, j.spec.name)
				// A failed spec may leave anything behind.
				if r.outcome != passed || w.plane.clean(ctx) != nil {
					w.dropPlane()
				}
			}
		})
	}
	workers.Wait()
}

type worker struct {
	tools   tools
	timeout time.Duration
	plane   *plane
}

func (w *worker) dropPlane() {
	if w.plane != nil {
		w.plane.stop()
		w.plane = nil
	}
}

// run gives the spec a new kwok and a new controller, so that it has logs of its own and inherits no memory.
func (w *worker) run(ctx context.Context, j job) (_ result, err error) {
	if w.plane == nil || w.plane.subject.side != j.subject.side {
		w.dropPlane()
		if w.plane, err = startPlane(ctx, w.tools, j.subject); err != nil {
			return result{}, err
		}
	}
	dir := filepath.Join(w.tools.logs, fmt.Sprintf("%02d-%s", j.spec.number, j.subject.side))
	reportPath := filepath.Join(dir, "report.json")
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
		return result{}, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	kwok, err := w.plane.kwokCommand(ctx)
	if err != nil {
		return result{}, err
	}
	commands := map[string]*exec.Cmd{
		"kwok":       kwok,
		"controller": w.plane.controllerCommand(ctx),
		"suite": w.plane.command(ctx, w.tools.suite, "-ginkgo.focus="+j.spec.focus, "-ginkgo.json-report="+reportPath,
			"-ginkgo.timeout="+w.timeout.String(), "-ginkgo.no-color", "-ginkgo.v"),
	}
	type exit struct {
		name string
		err  error
	}
	exits := make(chan exit, len(commands))
	var running sync.WaitGroup
	for name, cmd := range commands {
		running.Go(func() { exits <- exit{name, runLogged(cmd, filepath.Join(dir, name+".log"))} })
	}
	first := <-exits
	cancel()
	running.Wait()

	switch first.name {
	case "kwok":
		return result{}, errors.Join(errors.New("kwok exited"), first.err)
	case "controller": // The suite's own check for crashes looks at pods.
		return result{outcome: failed, detail: fmt.Sprintf("the controller exited: %v", first.err)}, nil
	}
	suite, err := readReport(reportPath)
	if err != nil {
		return result{}, errors.Join(err, first.err)
	}
	return resultOf(suite, j.spec.name), nil
}

func runLogged(cmd *exec.Cmd, path string) error {
	log, err := os.Create(path)
	if err != nil {
		return err
	}
	cmd.Stdout, cmd.Stderr = log, log
	return errors.Join(cmd.Run(), log.Close())
}
