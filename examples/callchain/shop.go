package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/reentrant/reentrant"
)

const (
	tokenHeader  = "Lock-Token"
	secretHeader = "Service-Secret"
)

// A shop is the calling service. It locks an account, and has the ledger service do the write.
type shop struct {
	locks     *reentrant.Client
	client    *http.Client
	ledgerURL string
	secret    string
}

// topUp serves the public. It never reads a token from its request.
func (s shop) topUp(w http.ResponseWriter, r *http.Request) {
	account := r.PathValue("account")
	err := s.locks.Do(r.Context(), lockName(account), func(ctx context.Context) error {
		token, err := s.locks.Token(ctx)
		if err != nil {
			return err
		}
		return s.callLedger(ctx, token, account, r.FormValue("amount"))
	})
	if err != nil {
		http.Error(w, "the top-up may not have been made", http.StatusInternalServerError)
	}
}

func (s shop) callLedger(ctx context.Context, token, account, amount string) error {
	form := url.Values{"account": {account}, "amount": {amount}}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.ledgerURL+"/credits?"+form.Encode(), nil)
	if err != nil {
		return err
	}
	request.Header.Set(tokenHeader, token) // not in the URL, which gets logged
	request.Header.Set(secretHeader, s.secret)
	return send(s.client, request)
}

// send returns an error with the status and the body, unless the status is 200.
func send(client *http.Client, request *http.Request) error {
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		return fmt.Errorf("%d %s", response.StatusCode, strings.TrimSpace(string(body)))
	}
	return err
}
