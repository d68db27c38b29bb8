package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/protocol"
)

const (
	holdsVariable = "REENTRANT_HOLDS" // the library's token, which is a secret
	termsVariable = "REENTRANT_TERMS" // what a token does not say; it grants nothing
)

// holdTerms is what a run tells the runs inside it about its hold.
type holdTerms struct {
	Key    string        `json:"key"`    // a digest, which is short and is text whatever the name
	Server string        `json:"server"` // a digest of the identity
	Fence  int64         `json:"fence"`
	Grace  time.Duration `json:"grace"` // the most that Redis has room for
}

// A nesting is what a run inherits from the holders around it, as it bears on that run's lock.
type nesting struct {
	token       string           // empty if there are none
	claims      []protocol.Claim // of the token
	terms       []holdTerms
	key, server string // of this run's lock, as in holdTerms
	fence       int64  // of the token's hold on that key, or 0
}

func readNesting(s *server, name string) (nesting, error) {
	key := s.prefix.LockKey(name)
	n := nesting{token: os.Getenv(holdsVariable), key: digest(key), server: digest(s.identity)}
	if n.token == "" {
		return n, nil
	}
	claims, err := protocol.ParseToken(n.token)
	if err != nil {
		if strings.HasPrefix(n.token, `[{"key":`) {
			err = errors.New("an older reentrant has set it; start the outer run again with this version")
		}
		return n, usageError(fmt.Errorf("%s: %w", holdsVariable, err))
	}
	n.claims = claims
	if i := slices.IndexFunc(claims, func(c protocol.Claim) bool { return c.Key == protocol.DigestOf(key) }); i >= 0 {
		n.fence = claims[i].Fence
	}
	if text := os.Getenv(termsVariable); text != "" {
		if json.Unmarshal([]byte(text), &n.terms) != nil || slices.ContainsFunc(n.terms, func(t holdTerms) bool { return t.Grace < 0 }) {
			return n, usageError(fmt.Errorf("%s is not as reentrant run set it", termsVariable))
		}
	}
	return n, nil
}

// reenters reports whether the token names this run's lock, though perhaps on another server.
func (n nesting) reenters() bool { return n.fence != 0 }

func (n nesting) ofTheToken(t holdTerms) bool { return t.Key == n.key && t.Fence == n.fence }

// grace returns the most that a re-entry may use. A Go program that made the token may have left no room.
func (n nesting) grace() time.Duration {
	for _, t := range slices.Backward(n.terms) {
		if n.ofTheToken(t) {
			return t.Grace
		}
	}
	return 0
}

// elsewhere reports whether the enclosing runs of this name all had another server's URL. One server has
// many URLs, so this settles only what it means if the hold is not there.
func (n nesting) elsewhere() bool {
	return slices.ContainsFunc(n.terms, n.ofTheToken) &&
		!slices.ContainsFunc(n.terms, func(t holdTerms) bool { return t.Key == n.key && t.Server == n.server })
}

// reenter adds a level to the token's hold, once it is this process's turn.
func (n nesting) reenter(ctx context.Context, s *server, name string, opts []reentrant.LockOption) (*reentrant.Hold, error) {
	ctx, err := s.locks.WithToken(ctx, n.token)
	if err != nil {
		return nil, err
	}
	_, hold, err := s.locks.Lock(ctx, name, opts...)
	switch {
	case errors.Is(err, reentrant.ErrLost):
		return nil, &reentrant.Error{Op: "lock", Name: name, Err: fmt.Errorf(
			"%w: the enclosing run no longer holds it; unset %s to take it anew", reentrant.ErrLost, holdsVariable)}
	case errors.Is(err, reentrant.ErrUpgrade):
		return nil, fmt.Errorf("%w: an enclosing run holds it with --shared or a higher --limit", err)
	}
	return hold, err
}

// environment returns the entries for a job that runs under the inherited holds and h.
func (n nesting) environment(s *server, h *reentrant.Hold, grace time.Duration) ([]string, error) {
	token, err := s.locks.Token(h.Context())
	if err != nil {
		return nil, err
	}
	// h may be on another server than the inherited hold of its name, and then takes that one's place.
	claims, _ := protocol.ParseToken(token) // the library has just made it
	inherited := slices.DeleteFunc(slices.Clone(n.claims), func(c protocol.Claim) bool { return c.Key == claims[0].Key })
	if token, err = protocol.FormatToken(append(claims[:1], inherited...)); err != nil {
		return nil, err
	}
	own := holdTerms{n.key, n.server, h.Fence(), grace}
	others := slices.DeleteFunc(slices.Clone(n.terms), func(t holdTerms) bool { return t == own })
	terms, err := json.Marshal(append(others, own))
	return []string{holdsVariable + "=" + token, termsVariable + "=" + string(terms)}, err
}

func digest(text string) string { return fmt.Sprintf("%x", protocol.DigestOf(text)) }
