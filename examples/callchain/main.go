// Callchain is two HTTP services. The shop takes a lock and sends its token in a header. The ledger
// re-enters that lock, and makes a fenced write.
package main

import (
	"context"
	"crypto/rand"
	"net/http"
	"net/http/httptest"

	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/examples/internal/example"
)

func main() { example.Main(run) }

func run(ctx context.Context, env example.Env) error {
	ledgerLocks, err := env.NewLocks()
	if err != nil {
		return err
	}
	defer ledgerLocks.Close()
	s, table, stop := startLedger(env.Locks, ledgerLocks)
	defer stop()
	mux := http.NewServeMux()
	mux.HandleFunc("POST /accounts/{account}/top-ups", s.topUp)
	server := httptest.NewServer(mux)
	defer server.Close()

	var customers errgroup.Group
	for range 5 {
		customers.Go(func() error {
			request, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/accounts/7/top-ups?amount=20", nil)
			if err != nil {
				return err
			}
			return send(server.Client(), request)
		})
	}
	if err := customers.Wait(); err != nil {
		return err
	}
	env.Out.Printf("after 5 top-ups of 20 at once, the balance is %d", table.read("7", 0))

	var token string
	err = env.Locks.Do(ctx, lockName("7"), func(ctx context.Context) (err error) {
		token, err = env.Locks.Token(ctx)
		return err
	})
	if err != nil {
		return err
	}
	env.Out.Printf("a call that arrives after its lock has ended gets: %v", s.callLedger(ctx, token, "7", "20"))
	env.Out.Printf("the balance is still %d", table.read("7", 0))
	return nil
}

// startLedger starts the ledger service, and returns a shop that calls it.
func startLedger(shopLocks, ledgerLocks *reentrant.Client) (_ shop, _ *balances, stop func()) {
	l := ledger{ledgerLocks, &balances{rows: map[string]row{}}, rand.Text()}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /credits", l.acceptToken(l.credit))
	server := httptest.NewServer(mux)
	return shop{shopLocks, server.Client(), server.URL, l.secret}, l.balances, server.Close
}
