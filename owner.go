package reentrant

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"os"
	"strconv"
	"sync"

	"github.com/google/uuid"
	"github.com/petermattis/goid"

	"github.com/reentrant/reentrant/internal/protocol"
)

// An Owner is the text that a lock is held under: 1 to 512 bytes of anything.
type Owner string

var ownerPrefix = sync.OnceValue(func() string {
	host, _ := os.Hostname() // only a hint for people; the UUID makes the owner unique
	return host + "_" + strconv.Itoa(os.Getpid()) + "-"
})

// NewOwner returns an owner that nobody else has: <host>_<process>-<goroutine>_<uuid>.
func NewOwner() Owner {
	owner, _ := newRandom()
	return Owner(appendOwner(nil, goid.Get(), owner))
}

func appendOwner(text []byte, goroutine int64, id uuid.UUID) []byte {
	text = strconv.AppendInt(append(text, ownerPrefix()...), goroutine, 10)
	// id.String would allocate.
	text = hex.AppendEncode(append(text, '_'), id[:4])
	for _, group := range [...][]byte{id[4:6], id[6:8], id[8:10], id[10:]} {
		text = hex.AppendEncode(append(text, '-'), group)
	}
	return text
}

// newRandom returns the random parts of an owner and of an id, in one read and with no allocation, which
// uuid.New cannot do. The bits come from the system, since a generator would repeat in two copies of one
// VM snapshot, and they would be one holder.
func newRandom() (owner uuid.UUID, id protocol.Random) {
	var random [len(owner) + len(id)]byte
	_, _ = rand.Read(random[:]) // never fails
	owner, id = uuid.UUID(random[:len(owner)]), protocol.Random(random[len(owner):])
	owner[6], owner[8] = owner[6]&0x0f|0x40, owner[8]&0x3f|0x80 // version 4
	return owner, id
}

// WithOwner names the owner of the locks taken with the returned ctx, such as a request id.
//
// Whoever presents the same owner is the same holder, in any goroutine or process. Such callers do
// not exclude each other, and each may release the others' levels with [Client.Unlock]. Only calls of
// [Client.Do] and [Client.DoAll] that share the returned ctx take turns. Holds that ctx carries under
// another owner are strangers to the returned ctx. Names in a token are not: see [Client.WithToken].
//
// To follow a call chain into another process, use [Client.Token] instead. With an owner, a callee takes
// the lock anew if the caller has lost it, and its higher fence lets the caller's stale work through.
func WithOwner(ctx context.Context, o Owner) context.Context {
	return context.WithValue(ctx, scopeKey{}, &scope{named: &o, outer: scopeOf(ctx)})
}

// OwnerFrom returns the owner that ctx names, or else that of its innermost hold, as [Hold.Owner] does.
func OwnerFrom(ctx context.Context) (Owner, bool) {
	s := scopeOf(ctx)
	for s != nil && s.claims != nil {
		s = s.outer
	}
	switch {
	case s == nil:
		return "", false
	case s.level != nil:
		return s.level.grant.revealOwner(), true
	}
	return *s.named, true
}

// Detach returns a ctx with ctx's other values but no owner, holds or cancellation. Use it for work
// that outlives the caller, which must wait for a lock as any stranger does.
func Detach(ctx context.Context) context.Context {
	return context.WithValue(context.WithoutCancel(ctx), scopeKey{}, (*scope)(nil))
}

type scopeKey struct{}

// A scope is one link in the chain of owners, tokens and holds that a ctx carries, innermost first. It
// never changes once a ctx has it.
type scope struct {
	level  *level  // nil for WithOwner and WithToken
	claims *claims // nil except for WithToken
	named  *Owner  // of the innermost WithOwner; each call of that makes its own
	outer  *scope
}

func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	return s
}

// namedOwner returns the owner given by WithOwner, or nil.
func (s *scope) namedOwner() (*Owner, error) {
	if s == nil || s.named == nil {
		return nil, nil //nolint:nilnil // as documented
	}
	return s.named, checkLength("owner", string(*s.named), maxOwnerBytes)
}

// levels yields the innermost level of each hold that s carries, innermost first. It leaves out those
// that a later WithOwner or WithToken has made strangers.
func (s *scope) levels(yield func(*level) bool) {
	var renamed *Owner // by a WithOwner that came after the hold
	var tokens *scope  // the innermost WithToken that came after the hold
	for ; s != nil; s = s.outer {
		switch {
		case s.claims != nil:
			tokens = cmp.Or(tokens, s)
		case s.level == nil:
			renamed = cmp.Or(renamed, s.named)
		case s.level.grant.countsUnder(renamed, tokens, s) && !yield(s.level):
			return
		}
	}
}

// countsUnder reports whether g, which a ctx carries in the scope at, still counts further in.
func (g *grant) countsUnder(renamed *Owner, tokens, at *scope) bool {
	// Otherwise work under a stale token could use the fence of a hold that its ctx happens to carry.
	if claim := tokens.claimWithin(at, g.client, g.name); claim != nil {
		return claim.Maker() == g.state.Terms.Maker
	}
	// A token outlasts WithOwner. So must a hold that came by it, or its holder would wait for its own turn.
	return renamed == nil || string(*renamed) == g.state.Owner || g.state.Terms.Maker != ""
}

// innermost returns the innermost level on name, whatever its state, or nil.
func (s *scope) innermost(c *Client, name string) *level {
	for l := range s.levels {
		if l.grant.name == name && l.grant.client == c {
			return l
		}
	}
	return nil
}

// liveLevel returns the innermost level on name that has not been released, and why it no longer
// holds the lock if it does not. The error is ErrNotHeld if there is no such level.
func (s *scope) liveLevel(c *Client, name string) (*level, error) {
	for l := range s.levels {
		if l.grant.name == name && l.grant.client == c {
			if live, err := l.liveLevel(); live != nil {
				return live, err
			}
		}
	}
	return nil, ErrNotHeld
}
