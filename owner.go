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
func NewOwner() Owner { return ownerFor(goid.Get(), newUUID()) }

func ownerFor(goroutine int64, id uuid.UUID) Owner {
	token := append(make([]byte, 0, 128), ownerPrefix()...)
	token = append(strconv.AppendInt(token, goroutine, 10), '_')
	return Owner(append(token, id.String()...))
}

// newUUID is uuid.New without its allocation. The bits come from the system, since a generator or a
// counter would repeat in two copies of one VM snapshot, and they would be one holder.
func newUUID() (id uuid.UUID) {
	_, _ = rand.Read(id[:])                         // never fails
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80 // version 4
	return id
}

// WithOwner names the owner of the locks taken with the returned ctx, such as a request id.
//
// Whoever presents the same owner is the same holder, in any goroutine or process. Such callers do
// not exclude each other, and each may release the others' levels with [Client.Unlock]. Holds that
// ctx carries under another owner are strangers to the returned ctx.
func WithOwner(ctx context.Context, o Owner) context.Context {
	s := &scope{owner: o, outer: scopeOf(ctx)}
	s.named = s
	return context.WithValue(ctx, scopeKey{}, s)
}

// OwnerFrom returns the owner that ctx names, or else that of its innermost hold.
func OwnerFrom(ctx context.Context) (Owner, bool) {
	s := scopeOf(ctx)
	if s == nil {
		return "", false
	}
	return s.owner, true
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
	owner Owner
	hold  *Hold  // nil for WithOwner
	named *scope // the innermost WithOwner
	outer *scope
}

func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	return s
}

// namedOwner returns the owner given by WithOwner, if there is one.
func (s *scope) namedOwner() (Owner, bool, error) {
	if s == nil || s.named == nil {
		return "", false, nil
	}
	return s.named.owner, true, checkLength("owner", string(s.named.owner), maxOwnerBytes)
}

// holdsOn yields, for each hold on name that s carries, the innermost level.
func (s *scope) holdsOn(c *Client, name string, yield func(*Hold) bool) {
	var renamed *scope
	for ; s != nil; s = s.outer {
		switch h := s.hold; {
		case h == nil:
			if renamed == nil {
				renamed = s
			}
		case h.grant.name == name && h.grant.client == c && (renamed == nil || renamed.owner == s.owner):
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

// standing returns the innermost level on name that has not been released, and why it no longer
// holds the lock if it does not. The error is ErrNotHeld if there is no such level.
func (s *scope) standing(c *Client, name string) (found *Hold, err error) {
	err = ErrNotHeld
	s.holdsOn(c, name, func(h *Hold) bool {
		found, err = h.standing()
		return found == nil
	})
	return found, err
}
