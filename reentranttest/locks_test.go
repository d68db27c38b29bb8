package reentranttest_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
	"github.com/reentrant/reentrant/reentranttest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

// noRenewal makes a test fail if Lose depends on a renewal.
var noRenewal = reentrant.WithLease(time.Hour)

func lock(ctx context.Context, t *testing.T, locks *reentranttest.Locks, name string, opts ...reentrant.LockOption) context.Context {
	t.Helper()
	lockCtx, _, err := locks.Lock(ctx, name, opts...)
	if err != nil {
		t.Error(err)
	}
	return lockCtx
}

func wantLost(t *testing.T, holds ...context.Context) {
	t.Helper()
	for i, ctx := range holds {
		if cause := context.Cause(ctx); !errors.Is(cause, reentrant.ErrLost) {
			t.Errorf("hold %d has cause %v, want ErrLost", i, cause)
		}
	}
}

func TestLoseNeedsNoRenewalInAnyMode(t *testing.T) {
	for mode, opts := range map[string][]reentrant.LockOption{
		"exclusive": nil,
		"shared":    {reentrant.Shared()},
		"limited":   {reentrant.Limit(2)},
		"min hold":  {reentrant.MinHold(time.Minute)},
	} {
		t.Run(mode, func(t *testing.T) {
			locks := reentranttest.New(t, noRenewal, reentrant.WithPrefix("app:"))
			bystander := lock(t.Context(), t, locks, "other")
			outer := lock(bystander, t, locks, "a", opts...)
			inner := lock(outer, t, locks, "a", opts...)

			locks.Lose("a")
			wantLost(t, outer, inner)
			if err := bystander.Err(); err != nil {
				t.Errorf("another name's hold ended: %v", err)
			}
			locks.Busy("a") // fails the test unless the name is free
		})
	}
}

func TestLoseReachesTheCleanUpOfACancelledCaller(t *testing.T) {
	locks := reentranttest.New(t, noRenewal)
	ctx, cancel := context.WithCancel(t.Context())
	lockCtx := lock(ctx, t, locks, "a")
	hold, _ := locks.Held(lockCtx, "a")
	cancel()

	locks.Lose("a")
	wantLost(t, hold.Context())
}

func TestLoseSparesTheNextInLine(t *testing.T) {
	locks := reentranttest.New(t, noRenewal)
	first := lock(t.Context(), t, locks, "a")
	next := make(chan context.Context)
	go func() { next <- lock(t.Context(), t, locks, "a") }()
	redistest.Eventually(t, "the second caller is in line", func() bool {
		state, _ := locks.Inspect(t.Context(), "a")
		return len(state.Waiters) == 1
	})

	locks.Lose("a")
	wantLost(t, first)
	if err := locks.Unlock(<-next, "a"); err != nil {
		t.Errorf("the next holder's Unlock = %v", err)
	}
}

func TestLoseReachesEveryKindOfHold(t *testing.T) {
	t.Run("local re-entry", func(t *testing.T) {
		t.Parallel()
		locks := reentranttest.New(t, noRenewal, reentrant.WithLocalReentry())
		lockCtx := lock(t.Context(), t, locks, "a")
		locks.Lose("a")
		wantLost(t, lockCtx)
	})
	t.Run("another reader", func(t *testing.T) {
		t.Parallel()
		locks := reentranttest.New(t, noRenewal)
		mine := lock(t.Context(), t, locks, "a", reentrant.Shared())
		theirs := lock(t.Context(), t, locks, "a", reentrant.Shared())
		locks.Lose("a")
		wantLost(t, mine, theirs)
	})
	t.Run("a callee and its caller", func(t *testing.T) {
		t.Parallel()
		locks := reentranttest.New(t, noRenewal)
		caller := lock(t.Context(), t, locks, "a")
		token, _ := locks.Token(caller)
		ctx, _ := locks.WithToken(t.Context(), token)
		callee := lock(ctx, t, locks, "a", reentrant.MaxWait(0))
		locks.Lose("a")
		wantLost(t, caller, callee)
	})
	t.Run("one of several names, downgraded", func(t *testing.T) {
		t.Parallel()
		locks := reentranttest.New(t, noRenewal)
		lockCtx, _, err := locks.LockAll(t.Context(), []string{"a", "b"})
		hold, _ := locks.Held(lockCtx, "a")
		if err := errors.Join(err, hold.Downgrade()); err != nil {
			t.Fatal(err)
		}
		locks.Lose("a")
		wantLost(t, lockCtx)
	})
	t.Run("another goroutine's turn", func(t *testing.T) {
		t.Parallel()
		locks := reentranttest.New(t, noRenewal)
		outer := lock(t.Context(), t, locks, "a")
		entered := make(chan context.Context)
		go func() { entered <- lock(outer, t, locks, "a") }()
		inner := <-entered
		locks.Lose("a")
		wantLost(t, outer, inner)
	})
}

func TestBusyTakesTheModeThatItIsGiven(t *testing.T) {
	locks := reentranttest.New(t, reentrant.WithPrefix("app:"))
	locks.Busy("a", reentrant.Shared())
	if _, _, err := locks.TryLock(t.Context(), "a"); !errors.Is(err, reentrant.ErrBusy) {
		t.Errorf("a writer got %v, want ErrBusy", err)
	}
	lock(t.Context(), t, locks, "a", reentrant.Shared(), reentrant.MaxWait(0))
}

func TestReplicasOfProductionAreIgnored(t *testing.T) {
	lock(t.Context(), t, reentranttest.New(t, reentrant.WithReplicas(2)), "a")
}

func TestTheClientIsClosedWithTheTest(t *testing.T) {
	var lockCtx context.Context
	t.Run("leaves a hold", func(inner *testing.T) { lockCtx = lock(t.Context(), inner, reentranttest.New(inner), "a") })
	if cause := context.Cause(lockCtx); !errors.Is(cause, reentrant.ErrClosed) {
		t.Errorf("cause = %v, want ErrClosed", cause)
	}
}

// failures is a test that keeps its errors instead of failing.
type failures struct {
	testing.TB
	messages []string
}

func (f *failures) Errorf(format string, args ...any) {
	f.messages = append(f.messages, fmt.Sprintf(format, args...))
}

func TestMisuseFailsTheTest(t *testing.T) {
	got := &failures{TB: t}
	locks := reentranttest.New(got)
	locks.Lose("a")
	lock(t.Context(), t, locks, "a")
	locks.Busy("a")()

	want := []string{`reentranttest: Lose: "a" is not held`, `reentranttest: Busy: reentrant: lock "a": lock is busy`}
	if !slices.Equal(got.messages, want) {
		t.Errorf("failures = %q, want %q", got.messages, want)
	}
}
