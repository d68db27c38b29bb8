package hold

import (
	"context"
	"fmt"
	"testing"

	"github.com/reentrant/reentrant/internal/errs"
	"github.com/reentrant/reentrant/internal/protocol"
)

func TestWhoMayEnterWhileAWorkerIsInside(t *testing.T) {
	for _, test := range []struct {
		name             string
		limit            int
		workersCtx       bool
		goroutine        int64
		mayWait, entered bool
		err              error
	}{
		{name: "the worker's ctx", workersCtx: true, goroutine: 3, entered: true},
		{name: "the worker's goroutine", goroutine: 2, entered: true},
		{name: "another worker waits", goroutine: 3, mayWait: true},
		{name: "another worker fails", goroutine: 3, err: errs.ErrBusy},
		{name: "under a permit", limit: 5, goroutine: 3, err: errs.ErrBusy},
		{name: "under a reader", limit: protocol.Shared, goroutine: 3, entered: true},
	} {
		t.Run(test.name, func(t *testing.T) {
			h := holding(t, protocol.Terms{Lease: usualTerms.Lease, Limit: test.limit})
			parent := h.outer
			if worker, _ := h.enter(h.outer, 2, false); test.workersCtx {
				parent = worker
			}
			l, err := h.enter(parent, test.goroutine, test.mayWait)
			matches(t, "Enter", err, test.err)
			equal(t, "entered", l.Entered(), test.entered)
		})
	}
}

func TestAWaitingGoroutineGetsInWhenItsOwnLevelIsOnTop(t *testing.T) {
	h := holding(t, usualTerms)
	own, _ := h.enter(h.outer, 2, true)
	worker, _ := h.enter(own, 3, true)
	waiting, _ := h.enter(h.outer, 2, true)
	equal(t, "entered beside the worker", waiting.Entered(), false)
	h.unlock(worker)
	equal(t, "entered after it", waiting.Entered(), true)
}

func TestDepthIsLimited(t *testing.T) {
	h := holding(t, usualTerms)
	for range protocol.MaxDepth - 1 {
		h.reenter(h.outer)
	}
	_, err := h.enter(h.outer, 1, true)
	matches(t, "one more", err, protocol.ErrTooDeep)
}

func TestLevelsGoInAnyOrder(t *testing.T) {
	h := holding(t, usualTerms)
	middle := h.reenter(h.outer)
	inner := h.reenter(middle)
	equal(t, "the middle", h.unlock(middle).Tell, TellCount)
	matches(t, "its ctx's cause", middle.heard, context.Canceled)
	matches(t, "a second Unlock", h.unlock(middle).Err, errs.ErrNotHeld)
	found, _ := h.live(middle)
	equal(t, "its ctx leads to", found, h.outer)

	equal(t, "the outermost", h.unlock(h.outer).Tell, TellCount)
	equal(t, "still renewed", h.at(5000*ms).tick(), Renew)
	equal(t, "the last", h.unlock(inner).Tell, TellRelease)
	equal(t, "renewed after the last", h.at(6000*ms).tick(), Forget)
	_, err := h.live(inner)
	matches(t, "afterwards", err, errs.ErrNotHeld)
}

func TestLocalLevelsAreNotToldToRedis(t *testing.T) {
	h := holding(t, usualTerms)
	h.grant.Local = true
	inner, _ := h.enter(h.outer, 1, false)
	_, count := h.told()
	equal(t, "count", count, 1)
	equal(t, "Unlock", h.unlock(inner).Tell, TellNothing)
}

func TestWhatTheLastUnlockReturns(t *testing.T) {
	goneTheSecondTime := answer(protocol.StatusGone)
	goneTheSecondTime.MayHaveRun = true
	for _, test := range []struct {
		name   string
		result protocol.Result
		err    error
		phase  Phase
	}{
		{"released", answer(protocol.StatusOK), nil, Released},
		{"gone", answer(protocol.StatusGone), ErrRemoved, Lost},
		{"gone after an attempt that may have run", goneTheSecondTime, nil, Released},
		{"no answer", failure(errNetwork, protocol.Outage), errNetwork, Released},
	} {
		t.Run(test.name, func(t *testing.T) {
			h := holding(t, usualTerms)
			_, err := h.unlocked(h.unlock(h.outer), test.result)
			matches(t, "Unlock", err, test.err)
			equal(t, "phase", h.grant.Phase(), test.phase)
		})
	}
}

func TestAReleaseElsewhereEndsTheNewestLevel(t *testing.T) {
	h := holding(t, usualTerms)
	inner := h.reenter(h.outer)
	h.checked(releasedElsewhere(1))
	h.checked(releasedElsewhere(1)) // the same news again
	matches(t, "the inner level", inner.detail, errDropped)
	matches(t, "its Unlock", h.unlock(inner).Err, errDropped)
	equal(t, "phase", h.grant.Phase(), Live)

	h.checked(releasedElsewhere(2))
	matches(t, "the outer level", h.outer.detail, errDropped)
	equal(t, "phase", h.grant.Phase(), Lost)
}

func TestALevelReleasedHereAndElsewhereGoesOnce(t *testing.T) {
	h := holding(t, usualTerms)
	_, err := h.unlocked(h.unlock(h.reenter(h.outer)), releasedElsewhere(1))
	matches(t, "Unlock", err, errDropped)
	matches(t, "the outer level", h.outer.heard, nil)
}

func TestACountThatMissedAReleaseElsewhereIsSentAgain(t *testing.T) {
	h := holding(t, usualTerms)
	dropped := h.reenter(h.outer)
	l, _ := h.enter(h.outer, 1, false)
	done, err := h.counted(l, releasedElsewhere(1), 0)
	matches(t, "Counted", err, nil)
	equal(t, "done", done, false)
	matches(t, "the level that Redis had counted", dropped.heard, errs.ErrLost)
	done, _ = h.counted(l, releasedElsewhere(1), 1)
	equal(t, "done the second time", done, true)
}

func TestALateReplyIsUndoneOnlyOnceTheHoldIsOver(t *testing.T) {
	undo := func(h *holder) string {
		var verbs []protocol.Verb
		for _, r := range h.grant.LateReply("id") {
			verbs = append(verbs, r.Verb)
		}
		return fmt.Sprintf("%d", verbs)
	}
	only := func(verbs ...protocol.Verb) string { return fmt.Sprintf("%d", verbs) }

	h := acquiring(t, usualTerms)
	equal(t, "while acquiring", undo(h), only())
	h.grant.Abandon()
	equal(t, "abandoned", undo(h), only(protocol.VerbCancel))

	h = holding(t, usualTerms)
	equal(t, "while held", undo(h), only())
	exit := h.unlock(h.outer)
	equal(t, "while releasing", undo(h), only(protocol.VerbCancel))
	equal(t, "the fence that it spares", h.grant.LateReply("id")[0].Parameters, fmt.Sprint(fence))
	again, _ := h.unlocked(exit, answer(protocol.StatusOK))
	equal(t, "the release is repeated", again, true)
	equal(t, "released", undo(h), only(protocol.VerbCancel, protocol.VerbRelease))
}

func TestACheckThatOvertakesAnUnlockEndsNoSecondLevel(t *testing.T) {
	h := holding(t, usualTerms)
	exit := h.unlock(h.reenter(h.outer))
	h.checked(releasedElsewhere(1))
	h.renewed(releasedElsewhere(1))
	_, err := h.unlocked(exit, releasedElsewhere(1))
	matches(t, "Unlock", err, errs.ErrLost)
	equal(t, "phase", h.grant.Phase(), Live)
	h.checked(releasedElsewhere(2))
	equal(t, "phase after another release", h.grant.Phase(), Lost)
}
