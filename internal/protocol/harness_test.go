package protocol

import (
	"fmt"
	"os"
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
	modelTick    = 30 * time.Minute
	modelPlace   = 3
	longestLease = 5

	modelKey    = "lock:model"
	modelFence  = "fence"
	modelLedger = "ledger"
	modelClient = ClientID(clientMark + "model")
)

// A script is the lock script on a real server, with a clock that the test moves. Its notices go to a
// list that is named after the channel.
type script struct {
	t    *rapid.T
	rdb  *redis.Client
	hash string
	keys SideKeys
	now  int
}

func startScript(t *testing.T, eviction Eviction) script {
	s := script{rdb: redistest.Start(t).Client(t), keys: SideKeys{Fence: modelFence}}
	if eviction != EvictsNothing {
		s.keys.Ledger = modelLedger
	}
	source, _ := NewScripts(os.DirFS("../../lua"), false).For(eviction).source.(string)
	for text, replacement := range map[string]string{
		"time[1] * 1000000":                  "(time[1] + redis.call('GET', 'skew')) * 1000000",
		"now + 3000":                         fmt.Sprint("now + ", (modelPlace * modelTick).Milliseconds()),
		`'PUBLISH', "` + ChannelPrefix + `"`: `'RPUSH', "` + ChannelPrefix + `"`,
	} {
		if !strings.Contains(source, text) {
			t.Fatalf("the script no longer has %q", text)
		}
		source = strings.ReplaceAll(source, text, replacement)
	}
	var err error
	if s.hash, err = s.rdb.ScriptLoad(t.Context(), source).Result(); err != nil {
		t.Fatal(err)
	}
	return s
}

// fresh empties the server for one sequence of actions.
func (s *script) fresh(t *rapid.T) script {
	fresh := script{t: t, rdb: s.rdb, hash: s.hash, keys: s.keys}
	fresh.do("flushdb")
	fresh.do("set", "skew", 0)
	return fresh
}

func (s *script) do(command ...any) *redis.Cmd {
	cmd := s.rdb.Do(s.t.Context(), command...)
	if cmd.Err() != nil {
		s.t.Fatalf("%v: %v", command[0], cmd.Err())
	}
	return cmd
}

func (s *script) run(o Request) Reply {
	o.Key = modelKey
	result, _ := s.do((&Script{hash: s.hash}).Command([]*Request{&o}, s.keys, false)...).Text()
	replies, err := SplitReplies(result, 1, nil)
	if err != nil {
		s.t.Fatal(err)
	}
	r, err := ParseReply(replies[0])
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Logf("%s %s (%s): %s", verbNames[o.Verb], o.Subject, o.Parameters, replies[0])
	return r
}

func (s *script) expect(o Request, want Status) Reply {
	r := s.run(o)
	if r.Status != want {
		s.t.Fatalf("%s %s %s: got %s, want %s", verbNames[o.Verb], o.Subject, o.Parameters, r.Status, want)
	}
	return r
}

func (s *script) page(size int64, bookmark string, entries []Entry) ([]Entry, string) {
	entries, bookmark, err := ParsePage(s.expect(Inspect("", size, bookmark), StatusEntries).Page, entries)
	if err != nil {
		s.t.Fatal(err)
	}
	return entries, bookmark
}

func (s *script) passHour() {
	s.now += 2
	s.do("incrby", "skew", int64(time.Hour.Seconds()))
	s.do("pexpire", modelKey, (s.rdb.PTTL(s.t.Context(), modelKey).Val() - time.Hour).Milliseconds())
}

func (s *script) leaseEnd(e *modelEntry) int { return s.now + int(e.terms.Lease/modelTick) }

func (s *script) pick(entries []*modelEntry) *modelEntry {
	if len(entries) == 0 {
		s.t.Skip("nobody is there")
	}
	return entries[rapid.IntRange(0, len(entries)-1).Draw(s.t, "entry")]
}

// A modelEntry is one acquisition.
type modelEntry struct {
	id, owner           string
	terms               Terms
	ends                int
	group               int // orders the holders; shared by one owner's entries
	count               int // 0 while it waits
	seq, remoteReleases int64
	receipt             Receipt
	form                Form // Sealed from its grant until it is opened
	front               bool // it joins the line there
	passes              int64
}

func drawOwner(t *rapid.T) string {
	return rapid.SampledFrom([]string{"a", "b", "c", "d", "e", "f"}).Draw(t, "owner")
}

func drawEntry(t *rapid.T, serial int) *modelEntry {
	return &modelEntry{
		id:    fmt.Sprint(modelClient, ".", serial),
		owner: drawOwner(t),
		terms: Terms{
			Lease: rapid.SampledFrom([]time.Duration{modelTick, 3 * modelTick, longestLease * modelTick}).Draw(t, "lease"),
			Limit: rapid.SampledFrom([]int{Shared, 2, Exclusive, 3}).Draw(t, "limit"),
		},
	}
}

func (e *modelEntry) nextAcquire(wait bool) Request {
	e.seq++
	queue := TryOnce
	if wait && e.front {
		queue = AtTheFront
	} else if wait {
		queue = AtTheEnd
	}
	return Acquire("", e.id, e.owner, e.terms.Parameters(e.seq, queue))
}

func (e *modelEntry) request(verb Verb) Request {
	h := Hold{
		Owner: e.owner, Receipt: e.receipt, Terms: &e.terms, Seq: e.seq, Count: e.count, RemoteReleases: e.remoteReleases,
		Compact: true, Form: e.form,
	}
	return h.Request(verb)
}
