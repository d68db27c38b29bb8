package main

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// guardDelay is how long after the tenure the guard steps in. A wrapper that can run acts first.
	guardDelay = killRoom / 2

	guardBeat = guardDelay / 5
)

// A guard is the wrapper's handle on its guard process. It is nil if that could not be started.
type guard struct {
	cmd             *exec.Cmd
	deadlines, news *os.File
	stop            context.CancelFunc
}

// startGuard starts a process that ends job and its descendants if this one is killed or stopped.
func startGuard(job *exec.Cmd, t tenure) (*guard, error) {
	mark := "REENTRANT_JOB_" + rand.Text() + "=1"
	job.Env = append(job.Env, mark)
	g := &guard{cmd: &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{"reentrant", "(guard)"}, Env: []string{guardVariable + "=" + mark},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true}, // out of the terminal's reach
	}}
	in, inErr := g.cmd.StdinPipe()
	out, outErr := g.cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := g.cmd.Start(); err != nil {
		return nil, err
	}
	g.deadlines, g.news = in.(*os.File), out.(*os.File)
	var ctx context.Context
	ctx, g.stop = context.WithCancel(context.Background())
	g.keepInformed(ctx, t)
	return g, nil
}

// keepInformed sends the first deadline, and then the others in the background.
//
// Two things show that the tenure lasts until some moment, and the later one counts. One is the TTL in
// Redis after a confirmed renewal, which lets a job outlive a short pause of the wrapper. The other is
// that the hold is live now, which keeps the guard away from a job whose wrapper is well.
func (g *guard) keepInformed(ctx context.Context, t tenure) {
	var end atomic.Pointer[time.Time]
	end.Store(pointerTo(t.end()))
	var last deadline
	inform := func() (live bool) {
		now := monotonic() // read first, so that a pause can only make the deadline earlier
		left := max(0, time.Until(*end.Load()))
		if live = t.ctx.Err() == nil; live {
			last.Term = max(last.Term, now+left+guardDelay)
			last.Kill = last.Term + t.grace
		} else {
			last.Term = last.Kill // the wrapper sends SIGTERM itself
		}
		return binary.Write(g.deadlines, binary.NativeEndian, last) == nil && live
	}
	if !inform() {
		return
	}
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-t.renewed:
				end.Store(pointerTo(t.end()))
			}
		}
	}()
	go func() {
		for inform() { // it fails once the guard has been dismissed
			time.Sleep(guardBeat)
		}
	}()
}

func (g *guard) is(pid int) bool { return g != nil && pid == g.cmd.Process.Pid }

// steppedIn reports whether the guard has begun to end the job. It may be called once.
func (g *guard) steppedIn() bool {
	if g == nil || !readableBy(g.news, 0) {
		return false
	}
	n, _ := g.news.Read(make([]byte, 1)) // 0 if somebody has killed the guard
	return n > 0
}

func (g *guard) dismiss() {
	if g != nil {
		g.stop()
		_ = g.cmd.Process.Kill()
		_ = g.cmd.Wait()
	}
}
