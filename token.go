package reentrant

import (
	"context"
	"slices"

	"github.com/reentrant/reentrant/internal/protocol"
)

// claims are the holds that a token names, for one client.
type claims struct {
	client *Client
	all    []protocol.Claim
}

// Token returns text that names the live holds that ctx carries, for a callee in another process to pass
// to [Client.WithToken]. It passes on the holds of a token that ctx was given, too. The text is safe in
// a header, and at most 8 KiB long, which is about 50 holds.
//
// Whoever has the token can enter those locks, so keep it out of logs. The error is [ErrLost] if one of
// the holds has been lost, and [ErrNotHeld] if there is none.
func (c *Client) Token(ctx context.Context) (string, error) {
	var all []protocol.Claim
	add := func(claim protocol.Claim) {
		if !slices.ContainsFunc(all, func(inner protocol.Claim) bool { return inner.Key == claim.Key }) {
			all = append(all, claim)
		}
	}
	for l := range scopeOf(ctx).levels {
		g := l.grant
		if live, err := l.liveLevel(); g.client != c || live == nil {
			continue
		} else if err != nil {
			return "", lockError("token", g.name, err)
		}
		if err := g.reveal(); err != nil {
			return "", lockError("token", g.name, err)
		}
		add(protocol.Claim{Key: protocol.DigestOf(g.state.Key), ID: g.id, Fence: g.state.Fence(), Owner: g.state.Owner, Depth: g.state.Terms.Depth()})
	}
	for s := scopeOf(ctx); s != nil; s = s.outer {
		for i := 0; s.claims != nil && s.claims.client == c && i < len(s.claims.all); i++ {
			add(s.claims.all[i])
		}
	}
	if len(all) == 0 {
		return "", lockError("token", "", ErrNotHeld)
	}
	token, err := protocol.FormatToken(all)
	return token, lockError("token", "", err)
}

// WithToken returns a ctx that carries the holds which a token names. It does no I/O.
//
// Locking one of those names with it re-enters that very grant, with its fence, or fails with [ErrLost].
// It never takes the lock anew. Callers with the same token take turns, in whatever processes, though not
// with the process that made it. For any other name the ctx is a stranger's.
//
// A token that is damaged or too long is [ErrInvalid]. Accept tokens only from your own services.
func (c *Client) WithToken(ctx context.Context, token string) (context.Context, error) {
	all, err := protocol.ParseToken(token)
	if err != nil {
		return ctx, lockError("token", "", err)
	}
	s := &scope{claims: &claims{c, all}, outer: scopeOf(ctx)}
	if s.outer != nil {
		s.named = s.outer.named
	}
	return context.WithValue(ctx, scopeKey{}, s), nil
}

// claimOn returns what the innermost token says of name, or nil.
func (s *scope) claimOn(c *Client, name string) *protocol.Claim {
	for ; s != nil; s = s.outer {
		if s.claims == nil || s.claims.client != c {
			continue
		}
		key := protocol.DigestOf(c.config.prefix.LockKey(name))
		if i := slices.IndexFunc(s.claims.all, func(claim protocol.Claim) bool { return claim.Key == key }); i >= 0 {
			return &s.claims.all[i]
		}
	}
	return nil
}
