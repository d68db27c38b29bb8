package protocol

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reentrant/reentrant/internal/slot"
)

// Each parser is given any text, of which it must make something sound or nothing. Where a format can
// carry any bytes, that text is also written in the format and must come back.

const receiptText = "1 ~c.id 1798880400000000 15000 0"

func seed(f *testing.F, texts ...string) {
	for _, text := range texts {
		f.Add(text)
	}
}

func requireSoundReceipt(t *testing.T, r Receipt, source string) {
	t.Helper()
	if r.Fence <= 0 || r.Lease <= 0 || r.Limit < 0 || !strings.HasPrefix(r.Text, "1 ") || !strings.HasSuffix(source, r.Text) {
		t.Fatalf("%q gave the receipt %+v", source, r)
	}
}

func FuzzSplitReplies(f *testing.F) {
	seed(f, "", "ok", "ok\ngone", "ok\n\n", "$3 a\nb\nok", "$0 ", "$", "$9 short", "$-1 x", "$99999999999999999999 x")
	f.Fuzz(func(t *testing.T, text string) {
		for want := range 4 {
			if replies, err := SplitReplies(text, want, nil); err == nil && len(replies) != want {
				t.Fatalf("%q gave %q, want %d replies", text, replies, want)
			}
		}
		replies, err := SplitReplies(fmt.Sprintf("ok\n$%d %s\ngone", len(text), text), 3, []string{"stale"})
		if want := []string{"ok", text, "gone"}; !slices.Equal(replies, want) {
			t.Fatalf("got %q, %v, want %q", replies, err, want)
		}
	})
}

func FuzzParseReply(f *testing.F) {
	seed(f, "", "ok", "gone", "evicted", "deep", "error OOM", "nonsense", receiptText, "granted 3000 2 "+receiptText,
		"found 1 "+receiptText, "held 15000 1 0", "held 1 -1 0", "waiting 1100", "busy 9223372036854775807", "quiet -2",
		"foreign 100 string", "foreign -1 hash", "foreign 100 list", "entries  ",
		"1 id 0 15000 0", "1 id 7 0 0", "1 id 7 -1 0", "1  7 15000 0", "granted 1 1 2 id 7 15000 0", "granted 1 2147483648 "+receiptText)
	f.Fuzz(func(t *testing.T, text string) {
		r, err := ParseReply(text)
		switch {
		case r.Status == StatusGranted || r.Status == StatusFound:
			if requireSoundReceipt(t, r.Receipt, text); err != nil {
				t.Fatalf("%q is both %s and an error: %v", text, r.Status, err)
			}
		case r.Receipt != Receipt{}, r.Status == "" && err == nil:
			t.Fatalf("%q gave %+v, %v", text, r, err)
		}
		if r.Time < -time.Millisecond || r.Count < 0 || r.Count > Shared || r.RemoteReleases < 0 {
			t.Fatalf("%q gave a number out of range: %+v", text, r)
		}
	})
}

func FuzzParsePage(f *testing.F) {
	seed(f, "", " ", " 9 ", "7,9,id 9 i 7 1 15000 0 5 0 1 a0 0 j 0 0 3000 0 5 1 2 \x00\x001 l0 ", " 9 i 7 1 15000 0 5 0 9 a", " 9 i 7 1",
		" 9 i -7 1 1 0 0 0 0 0 0 ", " 9 i 0 0 1 0 5 0 1 a0 8 5 1 a0 1", " 9 i 0 0 1 0 5 0 1 a0 14 5 1 a999999999", "\x00owner", "a b\n")
	f.Fuzz(func(t *testing.T, text string) {
		entries, bookmark, err := ParsePage(text, nil)
		if err != nil && (entries != nil || bookmark != "") ||
			slices.ContainsFunc(entries, func(e Entry) bool { return e.Fence < 0 || e.Count < 0 || e.Limit < 0 }) {
			t.Fatalf("%q gave %v, %q, %v", text, entries, bookmark, err)
		}
		sized := func(s string) string { return string(appendSized(nil, s)) }
		holds := []HoldRef{{Key: text, Fence: 3}}
		roster := Roster("", "", 6*time.Millisecond, []Member{{Owner: "w"}, {Owner: text, Holds: holds}}).Parameters
		entries, bookmark, err = ParsePage("next 9 i 7 2 1000 3 5 1 "+sized(ownerField(text))+sized(text)+"0 j 0 0 5 0 8 0 1 w0 "+sized(roster), nil)
		const ms = time.Millisecond
		want := []Entry{
			{ID: "i", Owner: text, Label: text, Fence: 7, Count: 2, TTL: time.Second, Limit: 3, Since: 5, Age: 4 * ms, Bounded: true},
			{ID: "j", Owner: "w", TTL: 5 * ms, Since: 6, Age: 3 * ms},
			{ID: "j", Owner: text, TTL: 5 * ms, Since: 6, Age: 3 * ms, Holds: holds},
		}
		if !reflect.DeepEqual(entries, want) || bookmark != "next" {
			t.Fatalf("got %v, %q, %v, want %v", entries, bookmark, err, want)
		}
	})
}

func FuzzParseNotice(f *testing.F) {
	seed(f, "", "~c.id", "~c.id 3 "+receiptText, "~c.id 3", "~c.id -3 "+receiptText, "~c.id 3 1 ~c.id 0 15000 0", "~c.id 3 2 ~c.id 7 15000 0")
	f.Fuzz(func(t *testing.T, text string) {
		n := ParseNotice(text)
		if id, _, _ := strings.Cut(text, " "); n.ID != id || n.Seq < 0 {
			t.Fatalf("%q gave %+v", text, n)
		}
		if n.Seq != 0 {
			requireSoundReceipt(t, n.Receipt, text)
		}
		if n := ParseNotice(n.ID + " 3 " + receiptText); n.Seq != 3 || n.Receipt.Text != receiptText {
			t.Fatalf("a grant gave %+v", n)
		}
	})
}

func seedKeys(f *testing.F) {
	for _, prefix := range []string{"", "lock:", "{app}:", "{", "reentrant.", marker} {
		for _, name := range []string{"a", "{a}b", "fence", marker, escapedMarker, marker + ".ledger", marker + ".ledger{aaaa}", "lock:a"} {
			f.Add(prefix, name)
		}
	}
}

func FuzzLockKey(f *testing.F) {
	seedKeys(f)
	f.Fuzz(func(t *testing.T, prefix, name string) {
		p := Prefix(prefix)
		key := p.LockKey(name)
		if got := p.Name(key); got != name {
			t.Fatalf("the name of %q is %q, want %q", key, got, name)
		}
		if got := string(p.AppendLockKey([]byte(marker), name)); got != marker+key {
			t.Fatalf("appending %q gave %q", key, got)
		}
		// Each of the library's own keys, under any prefix, has the marker with no "=" after it.
		if strings.Count(key, marker) != strings.Count(key, escapedMarker) {
			t.Fatalf("%q could be one of the library's own keys", key)
		}
	})
}

func FuzzParseAlarm(f *testing.F) {
	seedKeys(f)
	f.Fuzz(func(t *testing.T, prefix, name string) {
		p := Prefix(prefix)
		key := p.LockKey(name)
		if alarm := p.ParseAlarm(key); alarm.Name != name || alarm.Covers != nil {
			t.Fatalf("the alarm for %q is %+v", key, alarm)
		}
		wide := []string{p.RecordKey(0), p.LedgerKey(false, 0)}
		if ledger := p.LedgerKey(true, slot.Of(key)); slot.Of(ledger) == slot.Of(key) {
			wide = append(wide, ledger)
		}
		for _, message := range wide {
			if alarm := p.ParseAlarm(message); alarm.Covers == nil || !alarm.Covers(key) {
				t.Fatalf("the alarm for %q does not cover %q", message, key)
			}
		}
		if alarm := p.ParseAlarm(name); alarm.Covers != nil && !strings.Contains(name, marker) {
			t.Fatalf("%q raises an alarm for many locks", name)
		}
	})
}

func FuzzParseRecord(f *testing.F) {
	seed(f, "", "null", "{}", "[]", `{"created":-1}`, `{"created":1,"eviction":3}`, `{"created":1,"lease":"long"}`, `{"created":1,"newer":true}`,
		Record{Version: 2, Created: 1, RunID: "a\"b", Eviction: EvictsVolatile, Forgot: 5, LeaseMillis: 15000, Replicas: 1}.String())
	f.Fuzz(func(t *testing.T, text string) {
		r, ok := ParseRecord(text)
		if !ok && r != (Record{}) || ok && (r.Created <= 0 || r.Eviction > EvictsAnything) { // Eviction indexes the scripts
			t.Fatalf("%q gave %+v, %t", text, r, ok)
		}
		if again, okAgain := ParseRecord(r.String()); again != r || okAgain != ok {
			t.Fatalf("%+v came back as %+v", r, again)
		}
	})
}

func FuzzParseInfo(f *testing.F) {
	seed(f, "", "# Clients\nconnected_clients:1\r\n", "# Server\r\nrun_id:abc\r\nuptime_in_seconds:x\r\n", "\nrun_id:",
		"\nmaxmemory:0\r\nmaxmemory_policy:allkeys-lru\r\n", "\nmaxmemory:9\r\nmaxmemory_policy:volatile-ttl\r\n",
		"\nmaxmemory:9\r\nmaxmemory_policy:allkeys-lfu\r\n", "\nmaxmemory_policy:noeviction\r\n", "\nother_maxmemory:0\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		info := ParseInfo(text)
		safe := strings.Contains(text, "\nmaxmemory:0") || strings.Contains(text, "\nmaxmemory_policy:noeviction")
		volatile := strings.Contains(text, "\nmaxmemory_policy:volatile-")
		if info.Eviction == EvictsNothing && !safe || info.Eviction == EvictsVolatile && !volatile {
			t.Fatalf("%q is trusted with no reason: %+v", text, info)
		}
		info = ParseInfo("# Server\r\nrun_id:abc\r\nuptime_in_seconds:7\r\nmaxmemory:0\r\n" + text)
		if info.RunID != "abc" || info.Uptime != 7*time.Second || info.Eviction != EvictsNothing || info.Miniredis {
			t.Fatalf("%q changed the fields before it: %+v", text, info)
		}
	})
}

func FuzzParseHello(f *testing.F) {
	seed(f, "", ",,,,,,,", ",,,,,,", ",,,,,,,,", "127.0.0.1,26379,id,1,main,127.0.0.2,6379,1", "::1")
	f.Fuzz(func(t *testing.T, text string) {
		if sentinel, primary, ok := ParseHello(text); ok != (strings.Count(text, ",") == 7) || !ok && sentinel+primary != "" {
			t.Fatalf("%q gave %q, %q, %t", text, sentinel, primary, ok)
		}
		host := strings.ReplaceAll(text, ",", "")
		if sentinel, primary, _ := ParseHello("ip,26379,id,1,main," + host + ",6379,1"); sentinel != "id" || primary != host+":6379" {
			t.Fatalf("got %q and %q for the host %q", sentinel, primary, host)
		}
	})
}
