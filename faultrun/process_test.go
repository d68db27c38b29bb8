//go:build linux

package faultrun

import (
	"bufio"
	"encoding/gob"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/reentrant/reentrant/faultrun/history"
	"github.com/reentrant/reentrant/faultrun/worker"
	"github.com/reentrant/reentrant/internal/faultproxy"
	"github.com/reentrant/reentrant/internal/redistest"
)

// A client is a worker process with its own way to each server.
type client struct {
	t       *testing.T
	binary  string
	config  worker.Config
	log     *history.Log
	proxies map[string]*faultproxy.Proxy // by the server's address

	cmd     *exec.Cmd
	input   io.Closer
	orders  *gob.Encoder
	stderr  strings.Builder
	drained chan struct{} // closed when the process's output has ended and is all in the log
}

// routeThroughProxies puts each proxy on its server's host, so a partition falls between it and c.
func (c *client) routeThroughProxies(addrs []string) {
	c.proxies, c.config.Servers.Proxies = map[string]*faultproxy.Proxy{}, map[string]string{}
	for _, addr := range addrs {
		host, _, _ := strings.Cut(addr, ":")
		p := faultproxy.StartOn(c.t, host, addr)
		c.proxies[addr], c.config.Servers.Proxies[addr] = p, p.Addr
	}
}

func (c *client) eachProxy(do func(*faultproxy.Proxy)) {
	for _, p := range c.proxies {
		do(p)
	}
}

// start returns once the process has made its client.
func (c *client) start(firstID history.ID) {
	c.cmd = exec.CommandContext(c.t.Context(), c.binary) //nolint:gosec // our own binary
	c.cmd.Stderr = &c.stderr
	c.cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE")) // or each exit takes a second
	c.cmd.Env = append(c.cmd.Env, "GOGC=400")
	redistest.DieWithParent(c.cmd)
	input, err := c.cmd.StdinPipe()
	must(c.t, err)
	output, err := c.cmd.StdoutPipe()
	must(c.t, err)
	must(c.t, c.cmd.Start())

	c.input, c.orders, c.drained = input, gob.NewEncoder(input), make(chan struct{})
	c.config.FirstID = firstID
	c.config.Seed++
	must(c.t, c.orders.Encode(c.config))
	reports := gob.NewDecoder(bufio.NewReaderSize(unhurried{output}, pipeBytes))
	started := reports.Decode(new(history.Attempt))
	go func() {
		defer close(c.drained)
		for {
			var a history.Attempt
			if reports.Decode(&a) != nil {
				return
			}
			c.log.Put(a)
		}
	}()
	if started != nil {
		c.t.Fatalf("worker %d did not start: %v", c.config.Worker, c.reap())
	}
}

// pipeBytes is what a pipe holds.
const pipeBytes = 64 << 10

// An unhurried reader lets reports gather. To wake for each would cost as much as the locks do.
type unhurried struct{ io.Reader }

func (u unhurried) Read(p []byte) (int, error) {
	time.Sleep(5 * time.Millisecond)
	return u.Reader.Read(p)
}

func (c *client) order(o worker.Order) { must(c.t, c.orders.Encode(o)) }
func (c *client) signal(sig os.Signal) { must(c.t, c.cmd.Process.Signal(sig)) }

func (c *client) running() bool { return c.cmd != nil && c.cmd.ProcessState == nil }

// kill ends the process, if it runs.
func (c *client) kill() {
	if c.running() {
		_ = c.cmd.Process.Signal(syscall.SIGKILL) // it may have crashed, which reap shows
		_ = c.reap()
	}
}

// exit has a drained process close its client and look for leaks.
func (c *client) exit() {
	must(c.t, c.input.Close())
	must(c.t, c.reap())
}

// reap fails the test if the process has written of a panic, a data race or a leak.
func (c *client) reap() error {
	<-c.drained
	err := c.cmd.Wait()
	if c.stderr.Len() > 0 {
		c.t.Errorf("worker %d:\n%s", c.config.Worker, &c.stderr)
		c.stderr.Reset()
	}
	return err
}
