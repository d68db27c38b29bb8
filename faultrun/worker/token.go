//go:build linux

package worker

import (
	"context"
	"encoding/json"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/reentrant/reentrant/faultrun/history"
)

// callPatience is how long a caller waits for a callee, whose process may have been stopped.
const callPatience = 200 * time.Millisecond

// A call asks another process to re-enter a hold. It goes over a Unix socket, which no fault touches.
type call struct {
	Token  string
	Parent history.Attempt
	Seed   uint64
}

// callOut sends the token of a to one or more callees at once. Some callers leave without waiting, so
// that a callee outlives its caller, or comes too late.
func (l lane) callOut(s *section, a history.Attempt) {
	token, err := l.locks.Token(s.ctx)
	if err != nil {
		return
	}
	deadline := time.Now().Add(callPatience)
	waits := l.random.IntN(4) > 0
	var calls sync.WaitGroup
	for range 1 + l.random.IntN(3) {
		peer, c := pick(l.random, l.Peers...), call{token, a, l.random.Uint64()}
		calls.Go(func() {
			conn, err := (&net.Dialer{Deadline: deadline}).DialContext(context.Background(), "unix", peer)
			if err != nil {
				return // its process has been killed
			}
			defer func() { _ = conn.Close() }()
			if conn.SetDeadline(deadline) == nil && json.NewEncoder(conn).Encode(c) == nil && waits {
				_, _ = io.Copy(io.Discard, conn) // the callee hangs up when it has finished
			}
		})
	}
	calls.Wait()
}

// serveCalls answers calls until stop is called, which waits for those that have begun.
func (w *worker) serveCalls() (stop func()) {
	if w.Socket == "" {
		return func() {}
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "unix", w.Socket)
	must(err)
	var callees sync.WaitGroup
	callees.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			callees.Go(func() { w.answer(conn) })
		}
	})
	return func() {
		must(listener.Close())
		callees.Wait()
	}
}

func (w *worker) answer(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	var c call
	if json.NewDecoder(conn).Decode(&c) != nil {
		return // the caller has been killed
	}
	ctx, err := w.locks.WithToken(context.Background(), c.Token)
	must(err)
	l := lane{worker: w, index: history.Callee, random: rand.New(rand.NewPCG(c.Seed, 0))} //nolint:gosec // must follow the seed
	l.reenter(ctx, c.Parent)
}
