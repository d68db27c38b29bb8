package protocol

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// TestScriptAgainstModel runs the script beside a model that predicts every reply. While nothing is
// evicted, the script that keeps a ledger must behave just as the one that does not.
func TestScriptAgainstModel(t *testing.T) {
	t.Parallel()
	for name, eviction := range map[string]Eviction{"no ledger": EvictsNothing, "ledger": EvictsVolatile} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startScript(t, eviction)
			rapid.Check(t, func(t *rapid.T) {
				m := &model{script: s.fresh(t)}
				t.Repeat(map[string]func(*rapid.T){
					"acquire": m.acquire, "acquire more": m.acquire, "ask again": m.askAgain, "re-enter or leave": m.recount,
					"check": m.check, "renew": m.renew, "release": m.release, "cancel": m.cancel, "drop": m.drop, "force": m.force,
					"replay": m.replay, "expire": m.expire, "rejoin between pages": m.rejoin,
					"pass on": m.passOn, "open": m.open, "overtake a count": m.overtakeCount, "": m.compare,
				})
			})
		})
	}
}

type model struct {
	script
	serial           int
	holders, waiters []*modelEntry
	replays          []Request // requests that must change nothing if they run again
}

// pickHolder first has a holder that was handed the lock claim it, which tells it its receipt.
func (m *model) pickHolder() *modelEntry {
	e := m.pick(m.holders)
	if e.receipt.Text == "" {
		m.ask(e, true)
	}
	return e
}

func (m *model) holderOf(owner string) *modelEntry {
	for _, e := range slices.Backward(m.holders) {
		if e.owner == owner && e.form != Sealed {
			return e
		}
	}
	return nil
}

func (m *model) fits(t Terms) bool {
	owners := slices.CompactFunc(slices.Clone(m.holders), func(a, b *modelEntry) bool { return a.owner == b.owner })
	return !slices.ContainsFunc(owners, func(e *modelEntry) bool { return !coexist(t.Limit, e.terms.Limit, len(owners)+1) })
}

// coexist reports whether holders with the limits a and b may be two of n owners.
func coexist(a, b, n int) bool { return (a == Shared) == (b == Shared) && n <= min(a, b) }

func (m *model) remove(gone func(*modelEntry) bool) {
	m.holders, m.waiters = slices.DeleteFunc(m.holders, gone), slices.DeleteFunc(m.waiters, gone)
}

func (m *model) advanceLine() {
	for len(m.waiters) > 0 && m.fits(m.waiters[0].terms) && m.holderOf(m.waiters[0].owner) == nil {
		e := m.waiters[0]
		m.serial++
		e.count, e.group, e.ends = 1, m.serial, min(e.ends, m.leaseEnd(e))
		if strings.HasSuffix(e.id, string(shareMark)) {
			e.form = Sealed
		}
		m.holders, m.waiters = append(m.holders, e), m.waiters[1:]
	}
}

func (m *model) acquire(t *rapid.T) {
	m.serial++
	e := drawEntry(t, m.serial)
	switch rapid.IntRange(0, 3).Draw(t, "kind") {
	case 1:
		e.form = Format1
	case 2, 3:
		e.id, e.terms.Limit, e.front = e.id+string(shareMark), Exclusive, rapid.Bool().Draw(t, "front")
	}
	m.ask(e, rapid.IntRange(0, 3).Draw(t, "wait") < 3)
}

func (m *model) askAgain(*rapid.T) { m.ask(m.pick(slices.Concat(m.holders, m.waiters)), true) }

func (m *model) ask(e *modelEntry, wait bool) {
	r := m.expect(e.nextAcquire(wait), m.decide(e, wait))
	if r.Status != StatusGranted {
		return
	}
	if r.Compact && e.form == Sealed {
		e.form = Ordinary // a free lock is taken without a look at the id
	}
	if r.Reserved != (e.form == Sealed) {
		m.t.Fatalf("%s in form %d got %+v", e.id, e.form, r)
	}
	if e.receipt.Text != "" && e.receipt != r.Receipt {
		m.t.Fatalf("the receipt changed from %v to %v", e.receipt, r.Receipt)
	}
	e.receipt, e.ends = r.Receipt, max(e.ends, m.leaseEnd(e))
}

func (m *model) decide(e *modelEntry, wait bool) Status {
	if e.count > 0 {
		return StatusGranted
	}
	if sameOwner := m.holderOf(e.owner); sameOwner != nil {
		m.remove(func(other *modelEntry) bool { return other == e })
		if e.terms.Limit < sameOwner.terms.Limit {
			return StatusUpgrade
		}
		e.terms, e.group, e.count, e.ends = sameOwner.terms, sameOwner.group, 1, 0
		m.holders = slices.Insert(m.holders, slices.Index(m.holders, sameOwner)+1, e)
		return StatusGranted
	}
	if !wait {
		if m.advanceLine(); len(m.waiters) > 0 || !m.fits(e.terms) {
			return StatusBusy
		}
	}
	if e.ends = m.now + modelPlace; !slices.Contains(m.waiters, e) {
		if wait && e.front {
			m.waiters = slices.Insert(m.waiters, 0, e)
		} else {
			m.waiters = append(m.waiters, e)
		}
	}
	switch m.advanceLine(); {
	case e.count > 0:
		return StatusGranted
	case wait:
		return StatusWaiting
	}
	m.remove(func(other *modelEntry) bool { return other == e })
	return StatusBusy
}

func (m *model) update(e *modelEntry, verb Verb) Request {
	before := m.format()
	r := m.expect(e.request(verb), StatusHeld)
	after := m.format()
	if e.form == Format1 && after == "2" || e.form == Ordinary && before != "1+" && (after == "1+" || !r.Compact) {
		m.t.Fatalf("%s in form %d changed the format from %s to %s", verbNames[verb], e.form, before, after)
	}
	return e.request(verb)
}

func (m *model) format() string {
	format, _, _ := strings.Cut(m.rdb.HGet(m.t.Context(), modelKey, "").Val(), " ")
	return format
}

func (m *model) pickSealed() *modelEntry {
	e := m.pickHolder()
	if e.form != Sealed || e.passes+3 >= PartySize {
		m.t.Skip("it cannot be passed on")
	}
	return e
}

// passOn has some holders of a shared place come and go, of which Redis hears only the last.
func (m *model) passOn(t *rapid.T) {
	e, passes := m.pickSealed(), rapid.Int64Range(1, 3).Draw(t, "passes")
	earlier := *e
	earlier.seq, earlier.count = e.seq+100, 2
	e.owner, e.seq, e.count, e.passes = drawOwner(t), 1, 1, e.passes+passes
	e.receipt = e.receipt.With(e.receipt.Fence+passes, Exclusive)
	if rapid.IntRange(0, 3).Draw(t, "the last") == 3 {
		m.leave(e, e.request(VerbRelease))
		return
	}
	m.replays = append(m.replays, m.update(e, VerbCheck), earlier.request(VerbCount))

	// Its id may be granted again, and that is another's hold.
	earlier.receipt = e.receipt.With(e.receipt.Fence-PartySize, Exclusive)
	m.expect(earlier.request(VerbRenew), StatusGone)
}

func (m *model) open(*rapid.T) {
	e := m.pickSealed()
	e.form = Opening
	m.replays = append(m.replays, m.update(e, VerbCheck))
	e.form = Ordinary
}

func (m *model) check(*rapid.T) { m.update(m.pickHolder(), VerbCheck) }

func (m *model) recount(t *rapid.T) {
	e := m.pickHolder()
	e.seq++
	e.count = rapid.IntRange(1, 3).Draw(t, "count")
	m.replays = append(m.replays, m.update(e, VerbCount))
}

// overtakeCount has a renewal bring a new count before the request that was sent for it.
func (m *model) overtakeCount(t *rapid.T) {
	e := m.pickHolder()
	e.seq++
	e.count = rapid.IntRange(1, 3).Draw(t, "count")
	m.extend(e)
	m.replays = append(m.replays, e.request(VerbCount))
}

func (m *model) renew(*rapid.T) { m.extend(m.pickHolder()) }

func (m *model) extend(e *modelEntry) {
	m.update(e, VerbRenew)
	if e.ends = max(e.ends, m.leaseEnd(e)); e.terms.Limit != Exclusive {
		m.advanceLine()
	}
}

func (m *model) leave(e *modelEntry, o Request) {
	m.expect(o, StatusOK)
	m.remove(func(other *modelEntry) bool { return other == e })
	m.advanceLine()
	m.replays = append(m.replays, o)
}

func (m *model) release(*rapid.T) {
	e := m.pickHolder()
	m.leave(e, e.request(VerbRelease))
}

func (m *model) cancel(*rapid.T) {
	e := m.pick(slices.Concat(m.holders, m.waiters))
	m.leave(e, Cancel("", e.id, 0))
}

func (m *model) drop(*rapid.T) {
	owner := m.pick(m.holders).owner
	e := m.holderOf(owner)
	if e == nil { // it is sealed
		m.expect(Newest("", owner), StatusGone)
		return
	}
	newest := m.expect(Newest("", e.owner), StatusFound)
	o := Drop("", newest)
	if e.count == 1 {
		m.leave(e, o)
		return
	}
	m.expect(o, StatusOK)
	e.count--
	e.remoteReleases++
	m.replays = append(m.replays, o)
}

func (m *model) force(*rapid.T) {
	e := m.pickHolder()
	m.expect(Force("", 64, e.receipt.Fence), StatusOK)
	m.remove(func(other *modelEntry) bool { return other.count > 0 && other.group <= e.group })
	m.advanceLine()
}

func (m *model) replay(t *rapid.T) {
	if len(m.replays) == 0 {
		t.Skip("nothing to replay")
	}
	m.run(m.replays[rapid.IntRange(0, len(m.replays)-1).Draw(t, "request")])
}

func (m *model) expire(*rapid.T) {
	m.passHour()
	m.remove(func(e *modelEntry) bool { return e.ends <= m.now })
}

// rejoin sends the first waiter to the back, after a page of inspect has named it as its bookmark.
func (m *model) rejoin(t *rapid.T) {
	if len(m.holders) == 0 || len(m.waiters) == 0 {
		t.Skip("there is no line")
	}
	e, bookmark := m.waiters[0], ""
	for !strings.HasSuffix(bookmark, ","+e.id) {
		_, bookmark = m.page(1, bookmark, nil)
	}
	m.expire(t)
	m.expire(t)
	m.ask(e, true)
	m.expect(Inspect("", 1, bookmark), StatusGone)
}

func (m *model) compare(t *rapid.T) {
	var entries, holders []Entry
	for bookmark, more := "", true; more; more = bookmark != "" {
		entries, bookmark = m.page(3, bookmark, entries)
	}
	var got, want, waiting []string
	for _, e := range entries {
		switch last := len(holders) - 1; {
		case e.Fence == 0:
			waiting = append(waiting, e.Owner+" waits")
		case last >= 0 && holders[last].Fence == e.Fence:
			holders[last].Count, holders[last].TTL = holders[last].Count+e.Count, max(holders[last].TTL, e.TTL)
		default:
			holders = append(holders, e)
		}
	}
	for _, h := range holders {
		got = append(got, fmt.Sprintf("%s holds %d for %d", h.Owner, h.Count, h.TTL.Round(modelTick)/modelTick))
	}
	got = append(got, waiting...)
	longest := 0
	for rest := m.holders; len(rest) > 0; {
		owner, count, ends := rest[0].owner, 0, 0
		for ; len(rest) > 0 && rest[0].owner == owner; rest = rest[1:] {
			count, ends = count+rest[0].count, max(ends, rest[0].ends)
		}
		want, longest = append(want, fmt.Sprintf("%s holds %d for %d", owner, count, ends-m.now)), max(longest, ends-m.now)
		if stored, _ := m.rdb.HGet(t.Context(), modelKey, owner).Int(); stored < count {
			t.Fatalf("the field of %s has %d, want %d", owner, stored, count)
		}
	}
	for _, e := range m.waiters {
		want, longest = append(want, e.owner+" waits"), max(longest, e.ends-m.now)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("Redis has %q, the model %q", got, want)
	}
	if !slices.IsSortedFunc(holders, func(a, b Entry) int { return cmp.Compare(a.Fence, b.Fence) }) {
		t.Fatalf("fences do not rise: %v", holders)
	}
	ttl := m.rdb.PTTL(t.Context(), modelKey).Val()
	if ttl == -1 || int(ttl.Round(modelTick)/modelTick) < longest {
		t.Fatalf("the key's TTL is %v, but an entry lasts for %d more", ttl, longest)
	}
}
