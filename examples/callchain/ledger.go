package main

import (
	"context"
	"crypto/subtle"
	"errors"
	"net/http"
	"strconv"

	"github.com/reentrant/reentrant"
)

func lockName(account string) string { return "account:" + account }

// A ledger is the service that is called.
type ledger struct {
	locks    *reentrant.Client
	balances *balances
	secret   string
}

// acceptToken lets next re-enter the locks that the caller holds.
func (l ledger) acceptToken(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !l.isOwnService(r) {
			http.Error(w, "unknown caller", http.StatusForbidden)
			return
		}
		ctx, err := l.locks.WithToken(r.Context(), r.Header.Get(tokenHeader))
		if err != nil {
			http.Error(w, "bad token", http.StatusBadRequest)
			return
		}
		next(w, r.WithContext(ctx))
	}
}

// isOwnService stands for however your services know each other, such as mutual TLS.
func (l ledger) isOwnService(r *http.Request) bool {
	return subtle.ConstantTimeCompare([]byte(r.Header.Get(secretHeader)), []byte(l.secret)) == 1
}

func (l ledger) credit(w http.ResponseWriter, r *http.Request) {
	amount, err := strconv.ParseInt(r.FormValue("amount"), 10, 32)
	if err != nil {
		http.Error(w, "bad amount", http.StatusBadRequest)
		return
	}
	switch err := l.add(r.Context(), r.FormValue("account"), amount); {
	case errors.Is(err, reentrant.ErrLost), errors.Is(err, errFenced):
		http.Error(w, "the caller no longer holds the lock", http.StatusConflict)
	case err != nil:
		http.Error(w, "the credit may not have been made", http.StatusInternalServerError)
	}
}

func (l ledger) add(ctx context.Context, account string, amount int64) error {
	return l.locks.Do(ctx, lockName(account), func(ctx context.Context) error {
		fence, err := l.locks.Fence(ctx, lockName(account)) // the caller's own fence
		if err != nil {
			return err
		}
		balance := l.balances.read(account, fence)
		return l.balances.write(account, balance+amount, fence)
	})
}
