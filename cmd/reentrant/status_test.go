//go:build linux || darwin

package main

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

var (
	columnGap    = regexp.MustCompile(`  +`)
	aboutAnHour  = regexp.MustCompile(`1h0m0(\.1)?s|59m[\d.]+s`)
	hourInMillis = regexp.MustCompile(`"ttl_ms":3[56]\d{5}\b`)
	seconds      = regexp.MustCompile(`\|\d+s\|`)
	ageFields    = regexp.MustCompile(`"since":"[-\d]+T[:.\d]+Z","age_ms":\d+`)
)

// table runs a command, and returns its columns apart by "|" with an hour's lease as "1h" and an age as "Ns".
func (s *site) table(args ...string) string {
	s.Helper()
	table := aboutAnHour.ReplaceAllString(columnGap.ReplaceAllString(s.start(args...).finish(0), "|"), "1h")
	return seconds.ReplaceAllString(table, "|Ns|")
}

// listed runs list, and returns the exact names.
func (s *site) listed(args ...string) string {
	s.Helper()
	var locks []struct {
		Name  string
		Exact []byte `json:"name_base64"`
	}
	must(s, json.Unmarshal([]byte(s.start(append([]string{"list", "--json"}, args...)...).finish(0)), &locks))
	var names []string
	for _, lock := range locks {
		if lock.Exact != nil {
			lock.Name = string(lock.Exact)
		}
		names = append(names, lock.Name)
	}
	return strings.Join(names, " ")
}

const heading = "NAME|MODE|HOLDER|COUNT|FENCE|LEFT|WAITERS|AGE|LABEL\n"

func TestStatusShowsHoldersAndWaiters(t *testing.T) {
	s := miniSite(t)
	const name = "pool\x1b[0m"
	first := s.hold(name, "first", reentrant.Limit(2)).Fence()
	s.hold(name, "first", reentrant.Limit(2))
	second := s.hold(name, "second\xff", reentrant.Limit(2), reentrant.Label("a\tb\x1b\xff")).Fence()
	s.queue(name, "a writer", reentrant.Label("-"))
	s.queue(name, "third", reentrant.Limit(2), reentrant.Label("backup"))

	equal(t, "table", s.table("status", name), heading+fmt.Sprintf(`"pool\x1b[0m"|limited(2)|first|2|%d|1h|2|Ns|-
"pool\x1b[0m"|limited(2)|"second\xff"|1|%d|1h|2|Ns|"a\tb\x1b\xff"

PLACE|WANTS|WAITER|AGE|LABEL
1|exclusive|"a writer"|Ns|"-"
2|limited(2)|third|Ns|backup
`, first, second))

	object := ageFields.ReplaceAllString(s.start("status", "--json", name).finish(0), "AGE")
	equal(t, "JSON", hourInMillis.ReplaceAllString(object, "HOUR"), fmt.Sprintf(
		`{"name":"pool\u001b[0m","mode":"limited","limit":2,"fence":%[2]d,HOUR,"holders":[`+
			`{"owner":"first","count":2,"fence":%[1]d,HOUR,"label":"",AGE},`+
			`{"owner":"second`+"\ufffd"+`","owner_base64":"c2Vjb25k/w==","count":1,"fence":%[2]d,HOUR,`+
			`"label":"a\u0009b\u001b`+"\ufffd"+`","label_base64":"YQliG/8=",AGE}],"waiters":[`+
			`{"owner":"a writer","mode":"exclusive","label":"-",AGE},`+
			`{"owner":"third","mode":"limited","limit":2,"label":"backup",AGE}]}`+"\n", first, second))
}

func TestAgesAreOnTheServersClock(t *testing.T) {
	server, began := miniredis.RunT(t), time.Date(2031, 2, 3, 4, 5, 6, 0, time.UTC)
	server.SetTime(began)
	s := siteAt(t, server.Addr())
	s.hold("job", "owner", reentrant.Label("report"))
	server.SetTime(began.Add(90 * time.Second))
	contains(t, s.table("list"), "|1m30s|report\n")
	contains(t, s.table("status", "--json", "job"), `"since":"2031-02-03T04:05:06Z","age_ms":90000`)
}

func TestStatusOfLocksWithoutHolders(t *testing.T) {
	s := miniSite(t)
	must(t, s.hold("closed", "gone", reentrant.MinHold(time.Hour)).Unlock())
	must(t, s.rdb.Set(t.Context(), "lock:theirs", "token", time.Hour).Err())
	must(t, s.rdb.Set(t.Context(), "lock:data", "text", 0).Err())

	equal(t, "free", s.table("status", "job"), heading+"job|free|-|-|-|-|0|-|-\n")
	equal(t, "closed", s.table("status", "closed"), heading+"closed|exclusive|-|-|-|1h|0|-|-\n")
	equal(t, "foreign", s.table("status", "theirs"), heading+"theirs|foreign|-|-|-|1h|0|-|-\n")
	equal(t, "JSON", s.table("status", "--json", "job"), `{"name":"job","mode":"free","fence":0,"ttl_ms":0,"holders":[],"waiters":[]}`+"\n")
	s.start("status", "data").finish(exitUnavailable, "not a lock")
}

func TestListShowsOnlyLocks(t *testing.T) {
	s, ctx := miniSite(t), t.Context()
	equal(t, "no locks", s.table("list", "--json"), "[]\n")

	b, a := s.hold("b", "one", reentrant.Shared()), s.hold("a", "two")
	s.queue("a", "three")
	must(t, s.rdb.Set(ctx, "lock:text", "x", time.Hour).Err())
	for _, key := range []string{"lock:", "lock:data", "lock:session"} {
		must(t, s.rdb.HSet(ctx, key, "field", "1").Err())
	}
	must(t, s.rdb.Expire(ctx, "lock:session", time.Hour).Err())
	must(t, s.rdb.Expire(ctx, "lock:", time.Hour).Err())

	equal(t, "table", s.table("list"), heading+fmt.Sprintf("a|exclusive|two|1|%d|1h|1|Ns|-\nb|shared|one|1|%d|1h|0|Ns|-\n", a.Fence(), b.Fence()))
}

func TestListTakesPrefixesAsText(t *testing.T) {
	s := miniSite(t)
	for _, name := range []string{"a*1", "a?2", "a[b]3", `a\4`, "ab5", "reentrant.fence", "reentrant.fence=", "reentrant.fencer"} {
		s.hold(name, "owner")
	}
	for start, want := range map[string]string{
		"a*": "a*1", "a?": "a?2", "a[b]": "a[b]3", `a\`: `a\4`, "b": "",
		"reentrant.fe":     "reentrant.fence reentrant.fence= reentrant.fencer",
		"reentrant.fence=": "reentrant.fence=",
		"reentrant.fencer": "reentrant.fencer",
	} {
		equal(t, "names from "+start, s.listed(start), want)
	}
	equal(t, "under a pattern", s.listed("--prefix=l*"), "")
	equal(t, "under no prefix", s.listed("--prefix=", "lock:ab"), "lock:ab5")
	equal(t, "under a prefix that splits the marker", s.listed("--prefix=lock:reentrant."), "fence fence= fencer")
}

func TestListTakesAnyBytes(t *testing.T) {
	s := siteAt(t, redistest.Start(t).Addr) // miniredis matches only UTF-8
	s.hold("\xff\x00a", "owner")
	s.hold("\xfeb", "owner")
	equal(t, "names", s.listed("\xff"), "\xff\x00a")
}

func TestListFailsRatherThanLeaveLocksOut(t *testing.T) {
	server := redistest.Start(t, "user scanner on nopass ~* +@all -@scripting")
	s := siteAt(t, server.Addr)
	s.hold("job", "owner")
	equal(t, "output", s.start("list", "--redis=redis://scanner:x@"+server.Addr).finish(exitUnavailable, "NOPERM"), "")
}

func TestUnlock(t *testing.T) {
	s := miniSite(t)
	s.hold("job", "stuck", reentrant.Shared())
	s.hold("job", "too", reentrant.Shared())
	must(t, s.hold("closed", "gone", reentrant.MinHold(time.Hour)).Unlock())
	must(t, s.rdb.Set(t.Context(), "lock:theirs", "token", time.Hour).Err())

	equal(t, "held", s.table("unlock", "--force", "job"), "freed job, which was held by stuck and 1 more\n")
	equal(t, "free", s.table("unlock", "--force", "job"), "job was not held\n")
	contains(t, s.table("unlock", "--force", "closed"), "closed by its minimum hold for another 1h")
	s.expectMode("closed", reentrant.ModeFree)
	s.start("unlock", "--force", "theirs").finish(exitBusy, "another library")
	s.expectMode("theirs", reentrant.ModeForeign)
}
