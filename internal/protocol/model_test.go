package protocol

import (
	"cmp"
	"context"
	"fmt"
	"os"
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
	rdb := redistest.Start(t).Client(t)
	source, _ := NewScripts(os.DirFS("../../lua"), false).For(EvictsNothing).source.(string)
	for text, replacement := range map[string]string{
		"time[1] * 1000000": "(time[1] + redis.call('GET', 'skew')) * 1000000",
		"now + 3000":        fmt.Sprint("now + ", (modelPlace * modelTick).Milliseconds()),
	} {
		if !strings.Contains(source, text) {
			t.Fatalf("the script no longer has %q", text)
		}
		source = strings.ReplaceAll(source, text, replacement)
	}
	hash := rdb.ScriptLoad(t.Context(), source).Val()

	rapid.Check(t, func(t *rapid.T) {
		rdb.FlushDB(t.Context())
		rdb.Set(t.Context(), "skew", 0, 0)
		m := &model{t: t, rdb: rdb, hash: hash}
		t.Repeat(map[string]func(*rapid.T){
			"acquire": m.acquire, "acquire more": m.acquire, "ask again": m.askAgain, "re-enter or leave": m.recount,
			"check": m.check, "renew": m.renew, "release": m.release, "cancel": m.cancel, "drop": m.drop, "force": m.force,
			"replay": m.replay, "expire": m.expire, "rejoin between pages": m.rejoin,
			"": m.compare,
		})
	})
}

type modelEntry struct {
	id, owner           string
	terms               Terms
	ends                int
	group               int // orders the holders; shared by one owner's entries
	count               int // 0 while it waits
	seq, remoteReleases int64
	receipt             Receipt
}

type model struct {
	t    *rapid.T
	rdb  *redis.Client
	hash string

	now, serial      int
	holders, waiters []*modelEntry
	replays          []Request // requests that must change nothing if they run again
}

func (m *model) run(o Request) Reply {
	o.Key = modelKey
	command := (&Script{hash: m.hash}).Command([]*Request{&o}, SideKeys{Fence: "fence"}, false)
	result, err := m.rdb.Do(context.Background(), command...).Text()
	if err != nil {
		m.t.Fatal(err)
	}
	replies, err := SplitReplies(result, 1, nil)
	if err != nil {
		m.t.Fatal(err)
	}
	r, err := ParseReply(replies[0])
	if err != nil {
		m.t.Fatal(err)
	}
	return r
}

func (m *model) expect(o Request, want Status) Reply {
	r := m.run(o)
	if r.Status != want {
		m.t.Fatalf("%s %s %s: got %s, want %s", verbNames[o.Verb], o.Subject, o.Parameters, r.Status, want)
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
	if e.receipt.Text == "" {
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

func (m *model) fits(t Terms) bool {
	owners := slices.CompactFunc(slices.Clone(m.holders), func(a, b *modelEntry) bool { return a.owner == b.owner })
	return !slices.ContainsFunc(owners, func(h *modelEntry) bool {
		return (h.terms.Limit == Shared) != (t.Limit == Shared) || len(owners) >= min(h.terms.Limit, t.Limit)
	})
}

func (m *model) remove(gone func(*modelEntry) bool) {
	m.holders, m.waiters = slices.DeleteFunc(m.holders, gone), slices.DeleteFunc(m.waiters, gone)
}

func (m *model) advanceLine() {
	for len(m.waiters) > 0 && m.fits(m.waiters[0].terms) && m.holderOf(m.waiters[0].owner) == nil {
		e := m.waiters[0]
		m.serial++
		e.count, e.group, e.ends = 1, m.serial, min(e.ends, m.leaseEnd(e))
		m.holders, m.waiters = append(m.holders, e), m.waiters[1:]
	}
}

func (m *model) leaseEnd(e *modelEntry) int { return m.now + int(e.terms.Lease/modelTick) }

func (m *model) acquire(t *rapid.T) {
	m.serial++
	m.ask(&modelEntry{
		id:    fmt.Sprint("model.", m.serial),
		owner: rapid.SampledFrom([]string{"a", "b", "c", "d", "e", "f"}).Draw(t, "owner"),
		terms: Terms{
			Lease: rapid.SampledFrom([]time.Duration{modelTick, 3 * modelTick, 5 * modelTick}).Draw(t, "lease"),
			Limit: rapid.SampledFrom([]int{Shared, 2, Exclusive, 3}).Draw(t, "limit"),
		},
	}, rapid.IntRange(0, 3).Draw(t, "wait") < 3)
}

func (m *model) askAgain(*rapid.T) { m.ask(m.pick(slices.Concat(m.holders, m.waiters)), true) }

func (m *model) ask(e *modelEntry, wait bool) {
	e.seq++
	o := Acquire("", e.id, e.owner, e.terms.Parameters(e.seq, Queue(bit(wait))))
	r := m.expect(o, m.decide(e, wait))
	if r.Status != StatusGranted {
		return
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
		m.waiters = append(m.waiters, e)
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

func (e *modelEntry) request(verb Verb) Request {
	h := Hold{Owner: e.owner, Receipt: e.receipt, Terms: &e.terms, Seq: e.seq, Count: e.count, RemoteReleases: e.remoteReleases, Compact: true}
	return h.Request(verb)
}

func (m *model) update(e *modelEntry, verb Verb) Request {
	m.expect(e.request(verb), StatusHeld)
	return e.request(verb)
}

func (m *model) check(*rapid.T) { m.update(m.pickHolder(), VerbCheck) }

func (m *model) recount(t *rapid.T) {
	e := m.pickHolder()
	e.seq++
	e.count = rapid.IntRange(1, 3).Draw(t, "count")
	m.replays = append(m.replays, m.update(e, VerbCount))
}

func (m *model) renew(*rapid.T) {
	e := m.pickHolder()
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
	e := m.holderOf(m.pick(m.holders).owner)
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
		_, bookmark = m.page(1, bookmark, nil)
	}
	m.expire(t)
	m.expire(t)
	m.ask(e, true)
	m.expect(Inspect("", 1, bookmark), StatusGone)
}

func (m *model) page(size int64, bookmark string, entries []Entry) ([]Entry, string) {
	entries, bookmark, err := ParsePage(m.expect(Inspect("", size, bookmark), StatusEntries).Page, entries)
	if err != nil {
		m.t.Fatal(err)
	}
	return entries, bookmark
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
