package reentrant

import (
	"context"
	"crypto/rand"
	"os"
	"strconv"
	"sync"

	"github.com/google/uuid"
	"github.com/petermattis/goid"
)

// An Owner is the token that a lock is held under: 1 to 512 bytes of anything.
type Owner string

var ownerPrefix = sync.OnceValue(func() string {
	host, _ := os.Hostname() // only a hint for people; the UUID makes the token unique
	return host + "_" + strconv.Itoa(os.Getpid()) + "-"
})

// NewOwner returns a token that nobody else has: <host>_<process>-<goroutine>_<uuid>.
func NewOwner() Owner { return Owner(appendOwner(nil, goid.Get(), newUUID())) }

func appendOwner(text []byte, goroutine int64, id uuid.UUID) []byte {
	text = strconv.AppendInt(append(text, ownerPrefix()...), goroutine, 10)
	return append(append(text, '_'), id.String()...)
}

// newUUID reads the system's source each time. uuid.New may have been given a seeded or a buffered
// one, which would repeat in two copies of one VM snapshot, and they would be one holder.
func newUUID() uuid.UUID { return uuid.Must(uuid.NewRandomFromReader(rand.Reader)) }

// WithOwner names the owner of the locks taken with the returned ctx, such as a request id.
//
// Whoever presents the same owner is the same holder, in any goroutine or process. Such callers do
// not exclude each other, and each may release the others' levels with [Client.Unlock]. Only calls of
// [Client.Do] and [Client.DoAll] that share the returned ctx take turns. Holds that ctx carries under
// another owner are strangers to the returned ctx.
func WithOwner(ctx context.Context, o Owner) context.Context {
	return context.WithValue(ctx, scopeKey{}, &scope{named: &o, outer: scopeOf(ctx)})
}

// OwnerFrom returns the owner that ctx names, or else that of its innermost hold.
func OwnerFrom(ctx context.Context) (Owner, bool) {
	switch s := scopeOf(ctx); {
	case s == nil:
		return "", false
	case s.hold != nil:
		return s.hold.Owner(), true
	default:
		return *s.named, true
	}
}

// Detach returns a ctx with ctx's other values but no owner, holds or cancellation. Use it for work
// that outlives the caller, which must wait for a lock as any stranger does.
func Detach(ctx context.Context) context.Context {
	return context.WithValue(context.WithoutCancel(ctx), scopeKey{}, (*scope)(nil))
}

type scopeKey struct{}

// A scope is one link in the chain of owners and holds that a ctx carries, innermost first. It
// never changes once a ctx has it.
type scope struct {
	hold  *Hold  // nil for WithOwner
	named *Owner // of the innermost WithOwner; each call of that makes its own
	outer *scope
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

// holdsOn yields, for each hold on name that s carries, the innermost level.
func (s *scope) holdsOn(c *Client, name string, yield func(*Hold) bool) {
	var renamed *Owner // by a WithOwner that came after the hold
	for ; s != nil; s = s.outer {
		switch h := s.hold; {
		case h == nil:
			if renamed == nil {
				renamed = s.named
			}
		case h.grant.name == name && h.grant.client == c && (renamed == nil || string(*renamed) == h.grant.state.Owner):
			if !yield(h) {
				return
			}
		}
	}
}

// innermost returns the innermost level on name, whatever its state, or nil.
func (s *scope) innermost(c *Client, name string) (found *Hold) {
	s.holdsOn(c, name, func(h *Hold) bool {
		found = h
		return false
	})
	return found
}

// liveLevel returns the innermost level on name that has not been released, and why it no longer
// holds the lock if it does not. The error is ErrNotHeld if there is no such level.
func (s *scope) liveLevel(c *Client, name string) (found *Hold, err error) {
	err = ErrNotHeld
	s.holdsOn(c, name, func(h *Hold) bool {
		found, err = h.liveLevel()
		return found == nil
	})
	return found, err
}
