package hold

import (
	"strings"
	"testing"

	"github.com/reentrant/reentrant/internal/protocol"
)

// sealed returns a hold whose place was granted with reserved fences.
func sealed(t tester) *holder {
	grant := granted(usualTerms, start, usualTerms.Lease)
	grant.Reserved = true
	return acquiring(t, usualTerms).begin(grant)
}

func TestAnEntryIsOpenedOnlyWhenNobodyFollows(t *testing.T) {
	h := sealed(t)
	form := func() protocol.Form {
		words := strings.Fields(h.grant.Request(protocol.VerbRenew).Parameters)
		return protocol.Form(words[len(words)-1][0] - '0')
	}
	h.grant.Followed = true
	equal(t, "followed", form(), protocol.Sealed)
	h.grant.Followed = false
	equal(t, "the last", form(), protocol.Opening)
	h.grant.Opened()
	equal(t, "opened", form(), protocol.Ordinary)
}

func TestALateReplyDoesNotCancelASharedPlaceUnderItsRelease(t *testing.T) {
	h := sealed(t)
	exit := h.unlock(h.outer)
	equal(t, "requests during the release", len(h.grant.LateReply("id")), 0)
	again, _ := h.unlocked(exit, answer(protocol.StatusOK))
	equal(t, "again", again, true)
	equal(t, "requests after it", len(h.grant.LateReply("id")), 2)
}

func TestAPlaceRejoinsAtTheFrontUntilItIsInLine(t *testing.T) {
	p := Rejoin(&usualTerms, true)
	for _, result := range []protocol.Result{failure(errNetwork, protocol.Outage), failure(errNetwork, protocol.Passing), inLine} {
		equal(t, "queue", p.Ask(start, true), protocol.AtTheFront)
		p.Answered(start, result)
		equal(t, "WorthWaiting", p.WorthWaiting(), true)
	}
	equal(t, "queue", p.Ask(start, true), protocol.AtTheEnd)
}
