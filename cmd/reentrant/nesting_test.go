//go:build linux || darwin

package main

import (
	"strings"
	"syscall"
	"testing"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/faultproxy"
	"github.com/reentrant/reentrant/internal/redistest"
)

func TestNestedRunReenters(t *testing.T) {
	s := miniSite(t)
	p := s.startScript(`echo $REENTRANT_FENCE
		reentrant run other -- reentrant run job -- reentrant run job -- sh -c 'echo $REENTRANT_FENCE; read _'
		echo back; read _`)
	equal(t, "the inner fence", p.line(), p.line())
	equal(t, "count inside", s.state("job").Holders[0].Count, 3)
	p.send("").expect("back")
	equal(t, "count afterwards", s.state("job").Holders[0].Count, 1)
	p.send("").finish(0)
	s.expectMode("job", reentrant.ModeFree)
}

func TestNestedRunReentersByAnotherURL(t *testing.T) {
	s := miniSite(t)
	s.startScript("reentrant run --wait=0 --redis=redis://" + faultproxy.Start(t, s.addr).Addr + " job -- true").finish(0)
}

func TestNestedRunIsAStrangerToOtherLocks(t *testing.T) {
	for what, lock := range map[string]string{
		"name":     "other",
		"prefix":   "--prefix=other: job",
		"server":   "--redis=redis://" + redistest.Mini(t) + " job",
		"database": "--redis=$REDIS_URL/1 job",
	} {
		t.Run(what, func(t *testing.T) {
			// The first child takes the other lock, so the second must find it busy.
			p := miniSite(t).startScript(`reentrant run ` + lock + ` -- sh -c 'echo held; read _' |
				{ read _; reentrant run --wait=0 ` + lock + ` -- true; echo $?; }`)
			p.expect(decimal(exitBusy)).send("").finish(0)
		})
	}
}

func TestNestedRunKeepsToTheOuterMode(t *testing.T) {
	s := miniSite(t)
	s.startScript("reentrant run job -- true", "--shared").finish(exitUsage, "an enclosing run holds it with --shared")
	s.startScript("reentrant run --shared job -- reentrant run job -- true").finish(0)
	s.startScript("reentrant run --limit=2 job -- true", "--limit=2").finish(0)
}

func TestNestedRunRefusesALostHold(t *testing.T) {
	for what, meanwhile := range map[string]func(*site){
		"free":  func(*site) {},
		"taken": func(s *site) { s.hold("job", "other") },
	} {

		// The outer run is stopped, or it would hear of the loss and end the inner one.
		lose := func(s *site, outer *launched) {
			outer.signal(syscall.SIGSTOP)
			must(s, s.locks.ForceUnlock(s.Context(), "job"))
			meanwhile(s)
		}
		const lease, inner = "--lease=1h", "echo ready; read _; reentrant run job -- echo ran; echo $?"

		t.Run(what+" beforehand", func(t *testing.T) {
			s := miniSite(t)
			p := s.startScript(inner, lease).expect("ready")
			lose(s, p)
			p.send("").expect(decimal(exitLost)).signal(syscall.SIGCONT).finish(exitLost, "the enclosing run no longer holds it", holdsVariable)
		})
		t.Run(what+" while the request is on its way", func(t *testing.T) {
			s := miniSite(t)
			proxy := faultproxy.Start(t, s.addr)
			s.env = append(s.env, "REDIS_URL=redis://"+proxy.Addr)
			p := s.startScript(inner, lease).expect("ready")
			owner := s.state("job").Holders[0].Owner
			reentry := proxy.HoldRequest(string(owner))
			p.send("")
			<-reentry.Sprung
			lose(s, p)
			reentry.Release()
			p.expect(decimal(exitLost)).signal(syscall.SIGCONT).finish(exitLost, "the enclosing run no longer holds it", holdsVariable)
			for _, h := range s.state("job").Holders {
				equal(t, "the holder left behind", h.Owner, "other")
			}
		})
	}
}

func TestNestedRunRefusesDamagedHolds(t *testing.T) {
	s := miniSite(t)
	s.startScript("REENTRANT_HOLDS=x reentrant run job -- true").finish(exitUsage, holdsVariable)
	s.startScript("REENTRANT_TERMS=x reentrant run job -- true").finish(exitUsage, termsVariable)
	s.startScript(`REENTRANT_HOLDS='[{"key":"0"}]' reentrant run job -- true`).finish(exitUsage, "an older reentrant")

	p := s.startScript(`echo $REENTRANT_HOLDS; REENTRANT_HOLDS=${REENTRANT_HOLDS}x reentrant run --verbose job -- true`)
	token := strings.TrimSpace(p.finish(exitUsage, holdsVariable))
	equal(t, "the token is shown", strings.Contains(p.stderr(), token[:16]), false)
}

func TestUnsettingTheTokenMakesAStranger(t *testing.T) {
	miniSite(t).startScript("env -u REENTRANT_HOLDS reentrant run --wait=0 job -- true").finish(exitBusy)
}

func TestInnerRunsTakeTurns(t *testing.T) {
	t.Parallel()
	p := realSite(t).startScript(`reentrant run job -- sh -c 'echo inside; read _; touch left' | {
		read _; reentrant run --wait=0 job -- true; echo $?; reentrant run job -- ls left; }`)
	p.expect(decimal(exitBusy)).awaitStderr("waiting for a turn at job")
	equal(t, "what the second found", p.send("").finish(0), "left\n")
}

func TestARunOnAnotherServerPassesOnTheOtherHolds(t *testing.T) {
	there := "reentrant run --redis=redis://" + redistest.Mini(t) + " job -- "
	s := miniSite(t)
	s.startScript("reentrant run other -- " + there + there + "reentrant run --wait=0 other -- true").finish(0)
	// A token has one hold for each name. To wait for the hidden one would never end.
	s.startScript(there+"reentrant run job -- true").finish(exitLost, holdsVariable)
}

func TestAGoProgramReentersWithTheToken(t *testing.T) {
	t.Parallel()
	s := realSite(t)
	p := s.startScript("echo $REENTRANT_FENCE; " + s.link(calleeName) + " job")
	equal(t, "the program's fence", p.line(), p.line())
	equal(t, "count inside", s.state("job").Holders[0].Count, 2)
	p.send("").finish(0)
	s.expectMode("job", reentrant.ModeFree)
}

func TestARunUnderAGoProgramsHoldHasNoGrace(t *testing.T) {
	t.Parallel()
	s := realSite(t)
	hold := s.hold("job", "service")
	token, err := s.locks.Token(hold.Context())
	must(t, err)
	s.env = append(s.env, holdsVariable+"="+token)
	p := s.startScript(`trap "" TERM; echo $REENTRANT_FENCE; read _`, "--grace=2h").expect(decimal(hold.Fence()))
	must(t, s.locks.ForceUnlock(t.Context(), "job"))
	p.finish(exitLost)
}
