package main

import (
	"errors"
	"testing"

	"github.com/reentrant/reentrant/examples/internal/exampletest"
	"github.com/reentrant/reentrant/internal/redistest"
	"github.com/reentrant/reentrant/reentranttest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func TestOutput(t *testing.T) {
	exampletest.Prints(t, run, `
checking 100, savings 100
at once: 10 transfers of 7 to savings, and 10 of 2 back
checking 50, savings 150`)
}

func TestFundsAreCheckedOnlyOnceBothAccountsAreHeld(t *testing.T) {
	for _, name := range []string{"account:a", "account:b"} {
		locks := reentranttest.New(t)
		from, to := &account{id: "a"}, &account{id: "b"}
		from.balance.Store(5)
		free := locks.Busy(name)
		result := exampletest.Queue(t, locks.Client, name, func() error { return transfer(t.Context(), locks.Client, from, to, 5) })

		from.balance.Store(4)
		free()
		if err := <-result; !errors.Is(err, errInsufficientFunds) || to.balance.Load() != 0 {
			t.Errorf("behind %s, transfer = %v and moved %d; want a refusal", name, err, to.balance.Load())
		}
	}
}
