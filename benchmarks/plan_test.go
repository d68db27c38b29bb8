package main

import (
	"fmt"
	"testing"
)

func TestWhoRunsAWorkload(t *testing.T) {
	for w, want := range map[workload]string{
		distinctNames: "[reentrant redsync redislock rueidislock redsync-auto redislock-auto redsync-parallel redislock-parallel]",
		oneName:       "[reentrant redsync redislock rueidislock redislock-1ms]",
		nestedChains:  "[reentrant Redisson reentrant, flat]",
	} {
		if got := fmt.Sprint(plan{contenders: standardContenders}.entrants(w)); got != want {
			t.Errorf("%s: got %s, want %s", w, got, want)
		}
	}
}

func TestTheDefaultRunCanJudgeEveryTarget(t *testing.T) {
	p := plan{workloads: standardWorkloads, contenders: standardContenders}
	cells := p.cells([]route{{network: loopback}, {network: oneMillisecond}})
	judged := 0
	for _, c := range cells {
		for i := range c.entries {
			c.entries[i].samples = []sample{{rate: 1, p99: 1}}
		}
		for _, target := range targets {
			if _, _, ok := target.judge(c); ok {
				judged++
			}
		}
	}
	if judged != len(targets) {
		t.Fatalf("judged %d of %d targets", judged, len(targets))
	}
}
