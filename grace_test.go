package reentrant_test

import (
	"strings"
	"testing"
	"time"

	"github.com/reentrant/reentrant"
)

func TestGraceIsLeftWhenAHoldEnds(t *testing.T) {
	t.Parallel()
	const grace = time.Hour
	// slack is for the time that the test takes to look.
	const slack = 250 * time.Millisecond
	for how, c := range map[string]struct {
		option            reentrant.LockOption
		cutOff, handedOff bool
	}{
		"cut off":                  {option: reentrant.Lease(2 * shortLease), cutOff: true},
		"cut off after a hand-off": {option: reentrant.Lease(2 * shortLease), cutOff: true, handedOff: true},
		"MaxHold":                  {option: reentrant.MaxHold(shortLease)},
		"MaxHold after a hand-off": {option: reentrant.MaxHold(shortLease), handedOff: true},
	} {
		t.Run(how, func(t *testing.T) {
			r := realRig(t)
			holder, proxy := r.proxied()
			other := r.client()
			var result <-chan locked
			if c.handedOff {
				_, first := r.lock(r.ctx, other, "a")
				result = r.queue(r.ctx, holder, other, "a", c.option, reentrant.Grace(grace))
				r.awaitListening(holder)
				r.ok(first.Unlock())
			} else {
				result = lockLater(r.ctx, holder, "a", c.option, reentrant.Grace(grace))
			}
			got := receive(r, result)
			if r.ok(got.err); c.cutOff {
				proxy.BlackHole()
			}
			r.ends(got.ctx, reentrant.ErrLost)
			left := r.rdb.PTTL(r.ctx, "lock:a").Val()
			equal(r, "the grace is left", left > grace-slack && left < grace+time.Second, true)
			r.is(try(r.ctx, other, "a"), reentrant.ErrBusy)

			proxy.Heal()
			r.is(got.hold.Unlock(), reentrant.ErrLost)
			r.ok(other.Do(r.ctx, "a", nothing)) // work that has stopped need not use up its grace
		})
	}
}

func TestARecoveryOutlastsTheGrace(t *testing.T) {
	r := realRig(t)
	c := r.client(reentrant.WithLease(shortLease))
	r.ok(try(r.ctx, c, "a", reentrant.Grace(time.Hour)))
	r.ok(r.server.Restart())
	err := try(r.ctx, c, "a")
	r.is(err, reentrant.ErrRecovering)
	_, text, _ := strings.Cut(err.Error(), "for another ")
	left, err := time.ParseDuration(text)
	r.ok(err)
	equal(r, "the time left is near the limit of a minute", left > 50*time.Second && left <= time.Minute, true)
}
