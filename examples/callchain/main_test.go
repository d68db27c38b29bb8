package main

import (
	"fmt"
	"testing"

	"github.com/reentrant/reentrant/examples/internal/exampletest"
	"github.com/reentrant/reentrant/internal/redistest"
	"github.com/reentrant/reentrant/reentranttest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func TestOutput(t *testing.T) {
	exampletest.Prints(t, run, `
after 5 top-ups of 20 at once, the balance is 100
a call that arrives after its lock has ended gets: 409 the caller no longer holds the lock
the balance is still 100`)
}

func TestTheLedgerRefusesWhatItCannotTrust(t *testing.T) {
	locks := reentranttest.New(t)
	s, table, stop := startLedger(locks.Client, locks.Client)
	defer stop()
	lockCtx, hold, err := locks.Lock(t.Context(), lockName("7"))
	if err != nil {
		t.Fatal(err)
	}
	token, err := locks.Token(lockCtx)
	if err != nil {
		t.Fatal(err)
	}
	refused := func(caller shop, token, want string) {
		t.Helper()
		if got := fmt.Sprint(caller.callLedger(t.Context(), token, "7", "20")); got != want || table.read("7", 0) != 0 {
			t.Errorf("got %q and a balance of %d; want %q and 0", got, table.read("7", 0), want)
		}
	}

	outsider := s
	outsider.secret = ""
	refused(outsider, token, "403 unknown caller")
	refused(s, "", "400 bad token")
	refused(s, token[:len(token)-1], "400 bad token")

	// This is what a ledger that was paused past its lease finds when it wakes.
	table.read("7", hold.Fence()+1)
	refused(s, token, "409 the caller no longer holds the lock")
}
