//go:build linux || darwin

package main

import (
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
			p.send("").expect(decimal(exitLost)).signal(syscall.SIGCONT).finish(exitLost, "the enclosing run no longer holds it")
		})
		t.Run(what+" between the look and the lock", func(t *testing.T) {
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
			p.expect(decimal(exitLost)).signal(syscall.SIGCONT).finish(exitLost, "the enclosing run no longer holds it")
			for _, h := range s.state("job").Holders {
				equal(t, "the holder left behind", h.Owner, "other")
			}
		})
	}
}

func TestNestedRunRefusesDamagedHolds(t *testing.T) {
	miniSite(t).startScript("REENTRANT_HOLDS=x reentrant run job -- true").finish(exitUsage, holdsVariable)
}
