package main

import (
	"regexp"
	"strings"
	"testing"
)

func TestTargetsAreJudgedAgainstTheStrongestRivalThatRan(t *testing.T) {
	ran := func(name string, c class, rate float64) entry {
		return entry{contender{name: name, class: c}, []sample{{rate: rate}}}
	}
	section := targetSection([]cell{{distinctNames, route{network: loopback}, []entry{
		ran("us", ours, 100), ran("slow", asShipped, 10), ran("quick", asShipped, 40), ran("polling", fastPolling, 90),
	}}})

	got := regexp.MustCompile(" +").ReplaceAllString(section, " ")
	if want := "| quick | 2.50x | 2.00x: met | 3.00x: **missed** |\n"; !strings.HasSuffix(got, want) || strings.Count(got, "met") != 1 {
		t.Fatalf("got\n%swant one row, ending in\n%s", got, want)
	}
}
