//go:build unix

package reentrant_test

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

const holderEnv = "REENTRANT_TEST_HOLDER"

func TestAPausedHolderWakesToItsLoss(t *testing.T) {
	if addr := os.Getenv(holderEnv); addr != "" {
		holdUntilTold(newRig(t, addr, nil))
		return
	}
	name := t.Name()
	contract(t, func(r *rig) {
		holder := exec.CommandContext(r.ctx, os.Args[0], "-test.run=^"+name+"$") //nolint:gosec // this test binary
		holder.Env = append(os.Environ(), holderEnv+"="+r.addr)
		redistest.DieWithParent(holder)
		tell, err := holder.StdinPipe()
		r.ok(err)
		output, err := holder.StdoutPipe()
		r.ok(err)
		r.ok(holder.Start())
		var fence int64
		said := bufio.NewReader(output)
		_, err = fmt.Fscanln(said, &fence)
		r.ok(err)

		r.ok(holder.Process.Signal(syscall.SIGSTOP))
		_, rival := r.lock(r.ctx, r.client(), "a")
		r.ok(tell.Close())
		r.ok(holder.Process.Signal(syscall.SIGCONT))
		verdict, _ := said.ReadString(0)
		if err := holder.Wait(); err != nil {
			r.Fatalf("the holder: %v\n%s", err, verdict)
		}
		equal(r, "the fence rose", rival.Fence() > fence, true)
		r.ok(rival.Unlock())
	})
}

func holdUntilTold(r *rig) {
	lockCtx, h := r.lock(r.ctx, r.client(), "a", reentrant.Lease(shortLease))
	fmt.Println(h.Fence())
	_, _ = os.Stdin.Read(make([]byte, 1))
	r.is(lockCtx.Err(), context.Canceled) // at once, whether or not a timer has fired
	r.is(context.Cause(lockCtx), reentrant.ErrLost)
	r.is(h.Unlock(), reentrant.ErrLost)
}
