package compat

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reentrant/reentrant/compat/worker"
	"github.com/reentrant/reentrant/internal/redistest"
)

// A version is a build of the worker.
type version struct {
	name     string
	binary   string
	released bool
}

// A fleet is one test's server, and the journal of the processes that use it.
type fleet struct {
	t       *testing.T
	server  *redistest.Server
	journal string
}

func newFleet(t *testing.T) *fleet {
	return &fleet{t: t, server: redistest.Start(t), journal: filepath.Join(t.TempDir(), "journal")}
}

// checkNoLocks fails the test if Redis has any key but those that the library keeps for good.
func (f *fleet) checkNoLocks() {
	f.t.Helper()
	rdb := f.server.Client(f.t)
	keys, err := rdb.Keys(f.t.Context(), "*").Result()
	must(f.t, err)
	lasting := func(key string) bool { return strings.Contains(key, "reentrant.fence") }
	if keys = slices.DeleteFunc(keys, lasting); len(keys) > 0 {
		f.t.Errorf("keys are left: %q", keys)
	}
}

// A process is a running worker.
type process struct {
	version
	t       *testing.T
	pid     int
	orders  *json.Encoder
	answers *json.Decoder
}

func (f *fleet) start(v version) *process {
	t := f.t
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 2*redistest.Patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, v.binary) //nolint:gosec // our own binary
	cmd.Env = append(os.Environ(), worker.AddrEnv+"="+f.server.Addr, worker.JournalEnv+"="+f.journal,
		"GORACE=atexit_sleep_ms=0")
	var stderr strings.Builder
	cmd.Stderr = &stderr
	redistest.DieWithParent(cmd)
	input, err := cmd.StdinPipe()
	must(t, err)
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() {
		if t.Failed() {
			cancel() // it may be waiting for a lock
		}
		_ = input.Close()
		if err := cmd.Wait(); err != nil || t.Failed() {
			t.Errorf("process %d (%s) ended with %v\n%s", cmd.Process.Pid, v.name, err, &stderr)
		}
	})
	return &process{version: v, t: t, pid: cmd.Process.Pid, orders: json.NewEncoder(input), answers: json.NewDecoder(output)}
}

func (p *process) send(o worker.Order) {
	p.t.Helper()
	must(p.t, p.orders.Encode(o))
}

func (p *process) receive() (a worker.Answer) {
	p.t.Helper()
	if err := p.answers.Decode(&a); err != nil {
		p.t.Fatalf("%s did not answer: %v", p.name, err)
	}
	return a
}

// await returns the answer to the order that was sent, which must have succeeded.
func (p *process) await() worker.Answer {
	p.t.Helper()
	a := p.receive()
	if a.Err != "" {
		p.t.Fatalf("%s: %s", p.name, a.Err)
	}
	return a
}

func (p *process) do(o worker.Order) worker.Answer {
	p.t.Helper()
	p.send(o)
	return p.await()
}
