package reentrant

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"pgregory.net/rapid"

	"github.com/reentrant/reentrant/internal/redistest"
)

// The model's clock counts half hours and moves by whole hours. Leases and places last an odd number
// of half hours, so none ends near a moment at which the test looks, however slow the machine is.
const (
	modelTick  = 30 * time.Minute
	modelPlace = 3
	modelKey   = "lock:model"
)

// TestScriptAgainstModel runs the script, with a clock that the test can move, beside a model of
// it. Pass -rapid.seed and -rapid.checks to explore further.
func TestScriptAgainstModel(t *testing.T) {
	t.Parallel()
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		if err := flag.Set("rapid.seed", "1"); err != nil {
			t.Fatal(err)
		}
	}
	rdb := redistest.Start(t).Client(t)
	source := usualScript.source
	for text, replacement := range map[string]string{
		"time[1] * 1000000": "(time[1] + redis.call('GET', 'skew')) * 1000000",
		"PLACE = 3000":      fmt.Sprint("PLACE = ", (modelPlace * modelTick).Milliseconds()),
	} {
		if strings.Count(source, text) != 1 {
			t.Fatalf("the script no longer has %q once", text)
		}
		source = strings.Replace(source, text, replacement, 1)
	}
	hash := rdb.ScriptLoad(t.Context(), source).Val()

	rapid.Check(t, func(t *rapid.T) {
		rdb.FlushDB(t.Context())
		rdb.Set(t.Context(), "skew", 0, 0)
		m := &model{t: t, rdb: rdb, hash: hash}
		t.Repeat(map[string]func(*rapid.T){
			"acquire": m.acquire, "acquire more": m.acquire, "ask again": m.askAgain, "re-enter or leave": m.recount,
			"renew": m.renew, "release": m.release, "cancel": m.cancel, "drop": m.drop, "force": m.force,
			"replay": m.replay, "expire": m.expire, "rejoin between pages": m.rejoin,
			"": m.compare,
		})
	})
}

type modelEntry struct {
	id, owner  string
	terms      terms
	ends       int
	group      int // orders the holders; shared by one owner's entries
	count      int // 0 while it waits
	seq, drops int64
	receipt    receipt
}

type model struct {
	t    *rapid.T
	rdb  *redis.Client
	hash string

	now, serial      int
	holders, waiters []*modelEntry
	replays          []*op // ops that must change nothing if they run again
}

func (m *model) run(o *op) reply {
	o.key = modelKey
	call := (&script{hash: m.hash}).call([]*op{o}, "fence", false)
	_ = m.rdb.Process(context.Background(), call)
	answers, err := call.answers(nil)
	if err != nil {
		m.t.Fatal(err)
	}
	r, err := parseReply(answers[0])
	if err != nil {
		m.t.Fatal(err)
	}
	return r
}

func (m *model) expect(o *op, want status) reply {
	r := m.run(o)
	if r.status != want {
		m.t.Fatalf("%s %s %s: got %s, want %s", verbNames[o.verb], o.subject, o.parameters, r.status, want)
	}
	return r
}

func (m *model) pick(entries []*modelEntry) *modelEntry {
	if len(entries) == 0 {
		m.t.Skip("nobody is there")
	}
	return entries[rapid.IntRange(0, len(entries)-1).Draw(m.t, "entry")]
}

// pickHolder first has a holder that was handed the lock claim it, which tells it its receipt.
func (m *model) pickHolder() *modelEntry {
	e := m.pick(m.holders)
	if e.receipt.text == "" {
		m.ask(e, true)
	}
	return e
}

func (m *model) holderOf(owner string) *modelEntry {
	for _, e := range slices.Backward(m.holders) {
		if e.owner == owner {
			return e
		}
	}
	return nil
}

func (m *model) fits(t terms) bool {
	owners := slices.CompactFunc(slices.Clone(m.holders), func(a, b *modelEntry) bool { return a.owner == b.owner })
	return len(owners) == 0 || (t.limit == owners[0].terms.limit && len(owners) < t.limit)
}

func (m *model) remove(gone func(*modelEntry) bool) {
	m.holders, m.waiters = slices.DeleteFunc(m.holders, gone), slices.DeleteFunc(m.waiters, gone)
}

func (m *model) settle() {
	for len(m.waiters) > 0 && m.fits(m.waiters[0].terms) && m.holderOf(m.waiters[0].owner) == nil {
		e := m.waiters[0]
		m.serial++
		e.count, e.group, e.ends = 1, m.serial, min(e.ends, m.leaseEnd(e))
		m.holders, m.waiters = append(m.holders, e), m.waiters[1:]
	}
}

func (m *model) leaseEnd(e *modelEntry) int { return m.now + int(e.terms.lease/modelTick) }

func (m *model) acquire(t *rapid.T) {
	m.serial++
	m.ask(&modelEntry{
		id:    fmt.Sprint("model.", m.serial),
		owner: rapid.SampledFrom([]string{"a", "b", "c", "d", "e", "f"}).Draw(t, "owner"),
		terms: terms{
			lease: rapid.SampledFrom([]time.Duration{modelTick, 3 * modelTick, 5 * modelTick}).Draw(t, "lease"),
			limit: rapid.SampledFrom([]int{unlimited, 2, exclusive, 3}).Draw(t, "limit"),
		},
	}, rapid.IntRange(0, 3).Draw(t, "wait") < 3)
}

func (m *model) askAgain(*rapid.T) { m.ask(m.pick(slices.Concat(m.holders, m.waiters)), true) }

func (m *model) ask(e *modelEntry, wait bool) {
	e.seq++
	o := &op{verb: verbAcquire, subject: e.id, owner: e.owner, parameters: e.terms.acquireParameters(e.seq, wait)}
	r := m.expect(o, m.decide(e, wait))
	if r.status != statusGranted {
		return
	}
	if e.receipt.text != "" && e.receipt != r.receipt {
		m.t.Fatalf("the receipt changed from %v to %v", e.receipt, r.receipt)
	}
	e.receipt, e.ends = r.receipt, max(e.ends, m.leaseEnd(e))
}

func (m *model) decide(e *modelEntry, wait bool) status {
	if e.count > 0 {
		return statusGranted
	}
	if twin := m.holderOf(e.owner); twin != nil {
		m.remove(func(other *modelEntry) bool { return other == e })
		if e.terms.limit < twin.terms.limit {
			return statusUpgrade
		}
		e.terms, e.group, e.count, e.ends = twin.terms, twin.group, 1, 0
		m.holders = slices.Insert(m.holders, slices.Index(m.holders, twin)+1, e)
		return statusGranted
	}
	if !wait {
		if m.settle(); len(m.waiters) > 0 || !m.fits(e.terms) {
			return statusBusy
		}
	}
	if e.ends = m.now + modelPlace; !slices.Contains(m.waiters, e) {
		m.waiters = append(m.waiters, e)
	}
	switch m.settle(); {
	case e.count > 0:
		return statusGranted
	case wait:
		return statusWaiting
	}
	m.remove(func(other *modelEntry) bool { return other == e })
	return statusBusy
}

func (m *model) keep(e *modelEntry, lease time.Duration) *op {
	o := &op{verb: verbKeep, subject: e.receipt.text, parameters: numbers(' ', lease.Milliseconds(), e.seq, int64(e.count), e.drops, 0)}
	m.expect(o, statusKept)
	return o
}

func (m *model) recount(t *rapid.T) {
	e := m.pickHolder()
	e.seq++
	e.count = rapid.IntRange(1, 3).Draw(t, "count")
	m.replays = append(m.replays, m.keep(e, 0))
}

func (m *model) renew(*rapid.T) {
	e := m.pickHolder()
	m.keep(e, e.terms.lease)
	if e.ends = max(e.ends, m.leaseEnd(e)); e.terms.limit != exclusive {
		m.settle()
	}
}

func (m *model) leave(e *modelEntry, o *op) {
	m.expect(o, statusOK)
	m.remove(func(other *modelEntry) bool { return other == e })
	m.settle()
	m.replays = append(m.replays, o)
}

func (m *model) release(*rapid.T) {
	e := m.pickHolder()
	m.leave(e, &op{verb: verbRelease, subject: e.receipt.text})
}

func (m *model) cancel(*rapid.T) {
	e := m.pick(slices.Concat(m.holders, m.waiters))
	m.leave(e, &op{verb: verbCancel, subject: e.id})
}

func (m *model) drop(*rapid.T) {
	e := m.holderOf(m.pick(m.holders).owner)
	newest := m.expect(&op{verb: verbNewest, subject: e.owner}, statusFound)
	o := &op{verb: verbDrop, subject: newest.receipt.text, parameters: numbers(' ', newest.drops)}
	if e.count == 1 {
		m.leave(e, o)
		return
	}
	m.expect(o, statusOK)
	e.count--
	e.drops++
	m.replays = append(m.replays, o)
}

func (m *model) force(*rapid.T) {
	e := m.pickHolder()
	m.expect(&op{verb: verbForce, subject: numbers(' ', forcePage, e.receipt.fence)}, statusOK)
	m.remove(func(other *modelEntry) bool { return other.count > 0 && other.group <= e.group })
	m.settle()
}

func (m *model) replay(t *rapid.T) {
	if len(m.replays) == 0 {
		t.Skip("nothing to replay")
	}
	m.run(m.replays[rapid.IntRange(0, len(m.replays)-1).Draw(t, "op")])
}

func (m *model) expire(t *rapid.T) {
	m.now += 2
	m.rdb.IncrBy(t.Context(), "skew", int64(time.Hour.Seconds()))
	m.rdb.Do(t.Context(), "pexpire", modelKey, (m.rdb.PTTL(t.Context(), modelKey).Val() - time.Hour).Milliseconds())
	m.remove(func(e *modelEntry) bool { return e.ends <= m.now })
}

// rejoin sends the first waiter to the back, after a page of inspect has named it as its bookmark.
func (m *model) rejoin(t *rapid.T) {
	if len(m.holders) == 0 || len(m.waiters) == 0 {
		t.Skip("there is no line")
	}
	e, bookmark := m.waiters[0], ""
	for !strings.HasSuffix(bookmark, ","+e.id) {
		page := m.expect(&op{verb: verbInspect, subject: "1 " + bookmark}, statusEntries).entries
		bookmark = page.next()
	}
	m.expire(t)
	m.expire(t)
	m.ask(e, true)
	m.expect(&op{verb: verbInspect, subject: "1 " + bookmark}, statusGone)
}

func (m *model) compare(t *rapid.T) {
	var entries words
	for bookmark, more := "", true; more; more = bookmark != "" {
		page := m.expect(&op{verb: verbInspect, subject: "3 " + bookmark}, statusEntries).entries
		bookmark = page.next()
		entries += page
	}
	state := parseState(entries)
	var got, want []string
	for _, h := range state.Holders {
		got = append(got, fmt.Sprintf("%s holds %d for %d", h.Owner, h.Count, h.TTL.Round(modelTick)/modelTick))
	}
	for _, w := range state.Waiters {
		got = append(got, string(w.Owner)+" waits")
	}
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
	if !slices.IsSortedFunc(state.Holders, func(a, b Holder) int { return cmp.Compare(a.Fence, b.Fence) }) {
		t.Fatalf("fences do not rise: %v", state.Holders)
	}
	ttl := m.rdb.PTTL(t.Context(), modelKey).Val()
	if ttl == -1 || int(ttl.Round(modelTick)/modelTick) < longest {
		t.Fatalf("the key's TTL is %v, but an entry lasts for %d more", ttl, longest)
	}
}
