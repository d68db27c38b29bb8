//go:build linux || darwin

package main

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/faultproxy"
)

// expectChange reads a line of watch, which begins with the time.
func (p *launched) expectChange(want string) {
	p.Helper()
	when, change, _ := strings.Cut(p.line(), "  ")
	_, err := time.Parse(time.RFC3339, when)
	must(p, err)
	equal(p, "the change", change, want)
}

func TestWatchPrintsEachChange(t *testing.T) {
	t.Parallel()
	s := realSite(t)
	text, lines := s.start("watch", "job"), s.start("watch", "--json", "job")
	expect := func(change, mode, labels string) {
		t.Helper()
		text.expectChange(change)
		var lock struct {
			Time       time.Time
			Name, Mode string
			Holders    []struct{ Label string }
		}
		must(t, json.Unmarshal([]byte(lines.line()), &lock))
		got := lock.Name + " " + lock.Mode
		for _, h := range lock.Holders {
			got += "," + h.Label
		}
		equal(t, "the JSON line", got, "job "+mode+labels)
		equal(t, "its time is missing", lock.Time.IsZero(), false)
	}
	expect("free", "free", "")
	first := s.hold("job", "first", reentrant.Shared(), reentrant.Label("a\nb"))
	expect(`shared  first ("a\nb")`, "shared", ",a\nb")
	s.hold("job", "second", reentrant.Shared())
	expect(`shared  first ("a\nb")  second`, "shared", ",a\nb,")
	must(t, first.Unlock())
	expect("shared  second", "shared", ",")
	equal(t, "the rest", text.signal(syscall.SIGTERM).finish(killed)+text.stderr(), "")
}

func TestWatchRidesOutAnOutageOnceItHasBegun(t *testing.T) {
	t.Parallel()
	s := realSite(t)
	proxy := faultproxy.Start(t, s.addr)
	args := []string{"watch", "--redis=redis://" + proxy.Addr, "job"}
	p := s.start(args...)
	p.expectChange("free")
	proxy.Refuse()
	s.start(args...).finish(exitUnavailable)
	p.awaitStderr("cannot watch")
	s.hold("job", "meanwhile")
	proxy.Heal()
	p.expectChange("exclusive  meanwhile")
}
