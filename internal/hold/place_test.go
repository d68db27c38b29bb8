package hold

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/errs"
	"github.com/reentrant/reentrant/internal/protocol"
)

// placeAfter returns a place whose requests, all at start, have had these results.
func placeAfter(terms protocol.Terms, results ...protocol.Result) *Place {
	p := &Place{Terms: &terms}
	for _, r := range results {
		p.Ask(start, true)
		p.Answered(start, r)
	}
	return p
}

func timed(status protocol.Status, d time.Duration) protocol.Result {
	return protocol.Result{Sent: start, Reply: protocol.Reply{Status: status, Time: d}}
}

func with(r protocol.Result, change func(*protocol.Result)) protocol.Result {
	change(&r)
	return r
}

func recovering(r protocol.Result) protocol.Result {
	r.Err, r.Trouble = errs.ErrRecovering, protocol.Passing
	return r
}

func notice(terms protocol.Terms, seq int64) protocol.Notice {
	return protocol.Notice{Seq: seq, Receipt: granted(terms, 0, 0).Receipt}
}

var inLine = timed(protocol.StatusWaiting, 1100*ms)

func mayHaveRun(r *protocol.Result) { r.MayHaveRun = true }

func TestWhatAPlaceMakesOfItsAnswers(t *testing.T) {
	type results = []protocol.Result
	grant, late := granted(usualTerms, start, 15_000*ms), granted(usualTerms, start.Add(-14_640*ms), 15_000*ms)
	outage := failure(errNetwork, protocol.Outage)
	for _, test := range []struct {
		name                string
		results             results
		refusal             error
		waits, void, leaves bool
	}{
		{name: "granted", results: results{grant}, leaves: true},
		{name: "busy", results: results{answer(protocol.StatusBusy)}, refusal: errs.ErrBusy, waits: true},
		{name: "in line", results: results{inLine}, refusal: errs.ErrBusy, waits: true, leaves: true},
		{name: "upgrade", results: results{answer(protocol.StatusUpgrade)}, refusal: errs.ErrUpgrade},
		{name: "an outage at first", results: results{outage}, refusal: errNetwork},
		{name: "a lost reply", results: results{with(outage, mayHaveRun)}, refusal: errNetwork, leaves: true},
		{name: "an outage in line", results: results{inLine, outage}, refusal: errNetwork, waits: true, leaves: true},
		{name: "passing trouble", results: results{failure(errNetwork, protocol.Passing)}, refusal: errNetwork, waits: true},
		{name: "lasting trouble", results: results{inLine, failure(errNetwork, protocol.Lasting)}, refusal: errNetwork, leaves: true},
		{name: "a late grant", results: results{late}, refusal: errLateGrant, waits: true, leaves: true},
		{name: "two in a row", results: results{late, late}, refusal: errLateGrant, leaves: true},
		{name: "two apart", results: results{late, inLine, late}, refusal: errLateGrant, waits: true, leaves: true},
		{name: "granted in a recovery", results: results{recovering(grant)}, refusal: errs.ErrRecovering, waits: true, void: true, leaves: true},
		{name: "evicted", results: results{answer(protocol.StatusEvicted)}, refusal: errs.ErrBusy, waits: true, void: true, leaves: true},
	} {
		t.Run(test.name, func(t *testing.T) {
			p := placeAfter(usualTerms, test.results...)
			matches(t, "Refusal", p.Refusal, test.refusal)
			equal(t, "WorthWaiting", p.WorthWaiting(), test.waits)
			equal(t, "Void", p.Void(), test.void)
			equal(t, "LeftSomething", p.LeftSomething(), test.leaves)
		})
	}
}

func TestHowLongAPlaceSleeps(t *testing.T) {
	for _, test := range []struct {
		name        string
		last        protocol.Result
		deaf        bool
		lease, want time.Duration
	}{
		{"in line", inLine, false, time.Minute, time.Second},
		{"until the holder's lease ends", timed(protocol.StatusWaiting, 30*ms), false, time.Minute, 30 * ms},
		{"a short lease with notices", inLine, false, 200 * ms, time.Second},
		{"a short lease without", inLine, true, 200 * ms, 100 * ms},
		{"not yet in line", answer(protocol.StatusBusy), false, time.Minute, 0},
		{"another library's lock", timed(protocol.StatusForeign, time.Hour), false, time.Minute, 75 * ms},
		{"an outage", failure(errNetwork, protocol.Outage), false, time.Minute, 200 * ms},
		{"a long recovery", recovering(timed("", time.Minute)), false, time.Minute, time.Second},
		{"the end of a recovery", recovering(timed("", 300*ms)), false, time.Minute, 300 * ms},
	} {
		p := placeAfter(protocol.Terms{Lease: test.lease}, test.last)
		equal(t, test.name, p.Sleep(start, !test.deaf, 0.5), test.want)
	}
}

func TestWhichNoticesGrant(t *testing.T) {
	for _, test := range []struct {
		name  string
		last  protocol.Result
		seq   int64
		after time.Duration
		grace time.Duration
		want  bool
	}{
		{name: "for the newest request", last: inLine, seq: 2, after: 1500 * ms, want: true},
		{name: "for an older one", last: inLine, seq: 1},
		{name: "a call to ask", last: inLine},
		{name: "with half of the place gone", last: inLine, seq: 2, after: 1501 * ms},
		{name: "after a failure", last: failure(errNetwork, protocol.Outage), seq: 2},
		{name: "after a repeated request", last: with(inLine, mayHaveRun), seq: 2},
		{name: "with replicas", last: with(inLine, func(r *protocol.Result) { r.Replicated = true }), seq: 2},
		{name: "with grace", last: inLine, seq: 2, grace: ms},
	} {
		terms := protocol.Terms{Lease: usualTerms.Lease, Grace: test.grace}
		p := placeAfter(terms, inLine, test.last)
		equal(t, test.name, p.Notified(start.Add(test.after), notice(terms, test.seq)), test.want)
		equal(t, test.name+", usable", p.Refusal == nil, test.want)
	}
}

// TestAPlaceNeverOutlastsItsHandOff delays requests, replies and notices. Redis may hand the lock over
// on the strength of any request, and that grant ends with the place that the request renewed.
func TestAPlaceNeverOutlastsItsHandOff(t *testing.T) {
	type handOff struct {
		seq     int64
		expires clock.Instant
	}
	durations := rapid.SampledFrom([]time.Duration{15 * time.Second, time.Second, MinLease})
	delays := rapid.SampledFrom([]time.Duration{0, ms, 40 * ms, 400 * ms, 1400 * ms, 4000 * ms})
	rapid.Check(t, func(t *rapid.T) {
		terms := protocol.Terms{Lease: durations.Draw(t, "lease"), Grace: rapid.SampledFrom([]time.Duration{0, 0, 0, time.Second}).Draw(t, "grace")}
		lasts := min(protocol.PlaceLease, terms.Lease+terms.Grace)
		if rapid.Bool().Draw(t, "has MaxHold") {
			terms.MaxHold = durations.Draw(t, "MaxHold")
			lasts = min(lasts, terms.MaxHold+terms.Grace)
		}
		p, now := placeAfter(terms, inLine), start
		handOffs := []handOff{{1, start.Add(lasts)}}
		t.Repeat(map[string]func(*rapid.T){
			"pass time": func(t *rapid.T) { now = now.Add(delays.Draw(t, "time")) },
			"ask": func(t *rapid.T) {
				p.Ask(now, true)
				handOffs = append(handOffs, handOff{p.Seq, now.Add(lasts)})
				result := inLine
				result.Sent, now = now, now.Add(delays.Draw(t, "round trip"))
				p.Answered(now, result)
			},
			"notice": func(t *rapid.T) {
				given, place := handOffs[len(handOffs)-1-rapid.IntRange(0, len(handOffs)-1).Draw(t, "age")], *p
				if !place.Notified(now, notice(terms, given.seq)) {
					return
				}
				equal(t, "the seq of a notice that was used", given.seq, p.Seq)
				h := acquiring(t, terms).at(now.Sub(start)).begin(place.Last)
				if deadline := h.grant.Deadline(); deadline <= now || deadline.Add(terms.Grace) >= given.expires {
					t.Fatalf("the hold has %v, and its lock %v", deadline.Sub(now), given.expires.Sub(now))
				}
			},
		})
	})
}
