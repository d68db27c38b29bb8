package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/reentrant/reentrant"
)

const holdsVariable = "REENTRANT_HOLDS"

// An outerHold is a hold of a run that this one is inside. Each has an owner of its own, so holding
// one name grants nothing on another.
type outerHold struct {
	Key    string          `json:"key"`    // a digest, which is short and is text whatever the name
	Server string          `json:"server"` // a digest of the identity
	Owner  reentrant.Owner `json:"owner"`
	Fence  int64           `json:"fence"`
	Grace  time.Duration   `json:"grace"` // the most that Redis has room for
}

// outerHolds go from a run to the runs inside its job by way of the environment.
type outerHolds []outerHold

func readOuterHolds() (outerHolds, error) {
	var holds outerHolds
	if text := os.Getenv(holdsVariable); text != "" {
		if err := json.Unmarshal([]byte(text), &holds); err != nil {
			return nil, usageError(fmt.Errorf("%s is not as reentrant run set it: %w", holdsVariable, err))
		}
	}
	return holds, nil
}

// with returns the environment entry for a job that runs under these holds and h.
func (holds outerHolds) with(s *server, name string, h *reentrant.Hold, grace time.Duration) string {
	own := outerHold{digest(s.prefix.LockKey(name)), digest(s.identity), h.Owner(), h.Fence(), grace}
	if !slices.Contains(holds, own) {
		holds = append(slices.Clip(holds), own)
	}
	text, _ := json.Marshal(holds) // strings and numbers cannot fail
	return holdsVariable + "=" + string(text)
}

// find returns the hold that a run of name must re-enter, if there is one.
//
// One server has many URLs, so it is asked whether it has the hold. The URL settles only what a hold
// that is not there means: that it has ended, or that it is on another server.
func (holds outerHolds) find(ctx context.Context, s *server, name string) (_ outerHold, found bool, _ error) {
	key := digest(s.prefix.LockKey(name))
	holds = slices.DeleteFunc(slices.Clone(holds), func(h outerHold) bool { return h.Key != key })
	if len(holds) == 0 {
		return outerHold{}, false, nil
	}
	state, err := s.locks.Inspect(ctx, name)
	if err != nil {
		return outerHold{}, false, err
	}
	for _, h := range holds {
		if slices.ContainsFunc(state.Holders, func(live reentrant.Holder) bool { return live.Owner == h.Owner && live.Fence == h.Fence }) {
			return h, true, nil
		}
	}
	if slices.ContainsFunc(holds, func(h outerHold) bool { return h.Server == digest(s.identity) }) {
		return outerHold{}, false, outerHoldEnded(name)
	}
	return outerHold{}, false, nil
}

// reenter adds a level to h. If h has ended since it was found, presenting its owner is an ordinary
// acquisition, which gives itself away by being refused or by its new fence.
func (h outerHold) reenter(ctx context.Context, s *server, name string, opts []reentrant.LockOption) (*reentrant.Hold, error) {
	_, inner, err := s.locks.TryLock(reentrant.WithOwner(ctx, h.Owner), name, opts...)
	switch {
	case errors.Is(err, reentrant.ErrBusy):
		return nil, outerHoldEnded(name)
	case errors.Is(err, reentrant.ErrUpgrade):
		return nil, fmt.Errorf("%w: an enclosing run holds it with --shared or a higher --limit", err)
	case err != nil:
		return nil, err
	case inner.Fence() != h.Fence:
		_ = inner.Unlock() // at worst it lasts out its lease
		return nil, outerHoldEnded(name)
	}
	return inner, nil
}

func outerHoldEnded(name string) error {
	return &reentrant.Error{Op: "lock", Name: name, Err: fmt.Errorf("%w: the enclosing run no longer holds it", reentrant.ErrLost)}
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:16])
}
