//go:build unix

package reentrant_test

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

func TestAnInnerCtxShowsTheLossOfAnOuterLockRightAfterAPause(t *testing.T) {
	if addr := os.Getenv(holderEnv); addr != "" {
		r := newRig(t, addr, nil)
		c := r.client(hourLease)
		r.ok(c.Do(r.ctx, "warm-up", nothing))
		locked := time.Now()
		outerCtx, _ := r.lock(r.ctx, c, "outer", reentrant.Lease(2*shortLease))
		innerCtx, _ := r.lock(outerCtx, c, "inner")
		r.ok(syscall.Kill(os.Getpid(), syscall.SIGSTOP))
		for time.Since(locked) < 2*shortLease { //nolint:revive // another thread may take the signal, so this one runs on a little
		}
		r.is(innerCtx.Err(), context.Canceled)
		r.is(context.Cause(innerCtx), reentrant.ErrLost)
		return
	}
	r := realRig(t)
	holder := exec.CommandContext(r.ctx, os.Args[0], "-test.run=^"+t.Name()+"$") //nolint:gosec // this test binary
	holder.Env = append(os.Environ(), holderEnv+"="+r.addr, "GOMAXPROCS=1")      // so that no timer fires first
	var verdict strings.Builder
	holder.Stdout = &verdict
	redistest.DieWithParent(holder)
	r.ok(holder.Start())
	r.poll("it has both locks", func() bool { return r.exists("inner") })
	r.awaitGone("outer")
	r.ok(holder.Process.Signal(syscall.SIGCONT))
	if err := holder.Wait(); err != nil {
		r.Fatalf("the holder: %v\n%s", err, &verdict)
	}
}
