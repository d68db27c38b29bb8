package history

import (
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// held is an outermost hold that was asked for just before from.
func held(limit int, fence int64, from, to Time) Attempt {
	return Attempt{Seat: Seat{Name: "n"}, Limit: limit, Lease: 50, Fence: fence, Count: 1, Asked: from - 1, Granted: from, LastLive: to}
}

// inner re-enters the first attempt of its history.
func inner(fence int64, count int, from, to Time) Attempt {
	a := held(Exclusive, fence, from, to)
	a.Parent, a.Count = 1, count
	return a
}

func askedAt(asked Time, a Attempt) Attempt {
	a.Asked = asked
	return a
}

func shared(a Attempt) Attempt {
	a.Limit = Shared
	return a
}

func downgraded(at Time, a Attempt) Attempt {
	a.Downgraded = at
	return a
}

// callee re-enters the first attempt of its history by token.
func callee(fence int64, from, to Time) Attempt {
	a := inner(fence, 1, from, to)
	a.Lane = Callee
	return a
}

// tangle is two holds, and under each a wait for the other's name from 1 s on. The first is a victim.
func tangle(second Outcome, end Time) []Attempt {
	n, m := held(Exclusive, 1, 10, 20), held(Exclusive, 1, 10, 20)
	m.Name = "m"
	return []Attempt{n, m,
		{Seat: m.Seat, Within: 1, Asked: time.Second, Ended: end, Outcome: Deadlocked},
		{Seat: n.Seat, Within: 2, Asked: time.Second, Ended: end, Outcome: second},
	}
}

// between puts a window's worth of legal holds, from time 100 and fence 100 on, between two others.
func between(first, last Attempt) []Attempt {
	attempts := []Attempt{first}
	for i := range windowSize - 1 {
		attempts = append(attempts, held(first.Limit, int64(100+i), Time(100+10*i), Time(105+10*i)))
	}
	return append(attempts, last)
}

func TestCheck(t *testing.T) {
	const late = 100 * windowSize
	for name, c := range map[string]struct {
		attempts []Attempt
		want     Breach
	}{
		"one after another":      {attempts: []Attempt{held(Exclusive, 1, 10, 20), askedAt(5, held(Exclusive, 2, 30, 40))}},
		"two at once":            {attempts: []Attempt{held(Exclusive, 1, 10, 30), held(Exclusive, 2, 30, 40)}, want: Conflict},
		"readers":                {attempts: []Attempt{held(Shared, 2, 10, 40), askedAt(5, held(Shared, 1, 20, 30))}},
		"a reader with a writer": {attempts: []Attempt{held(Exclusive, 1, 10, 40), held(Shared, 2, 20, 30)}, want: Conflict},
		"up to the limit":        {attempts: []Attempt{held(2, 1, 10, 25), held(2, 2, 20, 50), held(2, 3, 30, 50)}},
		"past the limit":         {attempts: []Attempt{held(2, 1, 10, 50), held(2, 2, 20, 50), held(2, 3, 30, 50)}, want: Conflict},
		"up to the lowest limit": {attempts: []Attempt{held(2, 1, 10, 25), held(3, 2, 20, 60), held(3, 3, 30, 60), held(3, 4, 40, 60)}},
		"past another's limit":   {attempts: []Attempt{held(2, 1, 10, 50), held(3, 2, 20, 50), held(3, 3, 30, 50)}, want: Conflict},
		"past its own limit":     {attempts: []Attempt{held(3, 1, 10, 50), held(3, 2, 20, 50), held(2, 3, 30, 50)}, want: Conflict},
		"a reader with a permit": {attempts: []Attempt{held(3, 1, 10, 50), held(Shared, 2, 20, 50)}, want: Conflict},
		"a fence repeats":        {attempts: []Attempt{held(Exclusive, 1, 10, 20), held(Exclusive, 1, 30, 40)}, want: FenceOrder},
		"a waiter's fence falls": {attempts: []Attempt{held(Exclusive, 2, 10, 20), askedAt(5, held(Exclusive, 1, 30, 40))}, want: FenceOrder},

		"workers take turns":     {attempts: []Attempt{held(2, 1, 10, 50), inner(1, 2, 20, 25), inner(1, 2, 30, 35)}},
		"workers meet":           {attempts: []Attempt{held(2, 1, 10, 50), inner(1, 2, 20, 32), inner(1, 2, 30, 35)}, want: Conflict},
		"a reader's workers":     {attempts: []Attempt{held(Shared, 1, 10, 50), shared(inner(1, 2, 20, 32)), shared(inner(1, 3, 30, 35))}},
		"a re-entry's new fence": {attempts: []Attempt{held(Exclusive, 1, 10, 50), inner(2, 2, 20, 25)}, want: BadReentry},
		"counted twice":          {attempts: []Attempt{held(Exclusive, 1, 10, 50), inner(1, 3, 20, 25)}, want: BadReentry},
		"only a re-entry meets":  {attempts: []Attempt{held(Exclusive, 1, 10, 10), inner(1, 2, 20, 35), held(Exclusive, 2, 30, 40)}, want: Conflict},

		"a hand-off":          {attempts: []Attempt{held(Exclusive, 1, 10, 20), askedAt(9, held(Exclusive, 2, 21, 30)), askedAt(5, held(Exclusive, 65, 40, 50))}},
		"a hand-off too soon": {attempts: []Attempt{held(Exclusive, 1, 10, 22), askedAt(9, held(Exclusive, 2, 21, 30))}, want: Conflict},
		"a hand-off too late": {attempts: []Attempt{held(Exclusive, 1, 10, 20), held(Exclusive, 65, 30, 35), askedAt(9, held(Exclusive, 2, 40, 50))}, want: FenceOrder},

		"a reader joins a downgrade":  {attempts: []Attempt{downgraded(20, held(Exclusive, 1, 10, 50)), askedAt(12, held(Shared, 2, 30, 40))}},
		"a reader before a downgrade": {attempts: []Attempt{downgraded(35, held(Exclusive, 1, 10, 50)), held(Shared, 2, 30, 40)}, want: Conflict},
		"a writer in a downgrade":     {attempts: []Attempt{downgraded(20, held(Exclusive, 1, 10, 50)), held(Exclusive, 2, 22, 24)}, want: Conflict},

		"callees take turns":        {attempts: []Attempt{held(Exclusive, 1, 10, 15), callee(1, 20, 25), callee(1, 30, 35)}},
		"callees meet":              {attempts: []Attempt{held(Exclusive, 1, 10, 50), callee(1, 20, 32), callee(1, 30, 35)}, want: Conflict},
		"a token takes a lock anew": {attempts: []Attempt{held(Exclusive, 1, 10, 15), callee(2, 20, 25)}, want: BadReentry},
		"a stale token gets in":     {attempts: []Attempt{held(Exclusive, 1, 10, 15), held(Exclusive, 2, 20, 25), callee(1, 30, 35)}, want: Conflict},

		"a deadlock":                {attempts: tangle(Open, 3*time.Second)},
		"a deadlock too soon":       {attempts: tangle(Open, 1500*time.Millisecond), want: NoCycle},
		"two victims":               {attempts: tangle(Deadlocked, 3*time.Second), want: TwoVictims},
		"no other waiter":           {attempts: tangle(Open, 3*time.Second)[:3], want: NoCycle},
		"nothing held":              {attempts: []Attempt{{Asked: 1, Ended: 3 * time.Second, Outcome: Deadlocked}}, want: NoCycle},
		"the other waiter has gone": {attempts: append(tangle(Open, 3*time.Second), Attempt{Seat: Seat{Name: "m"}, Limit: Exclusive, Fence: 2, Asked: 30, Granted: 40, LastLive: 50}), want: NoCycle},

		"legal across windows":   {attempts: between(held(Shared, 1, 10, late), held(Shared, late, late, late))},
		"holders across windows": {attempts: between(held(Shared, 1, 10, late), held(Exclusive, late, late, late)), want: Conflict},
		"fences across windows":  {attempts: between(held(Exclusive, 1, 10, 20), held(Exclusive, 200, late, late)), want: FenceOrder},
	} {
		t.Run(name, func(t *testing.T) {
			for i := range c.attempts {
				c.attempts[i].ID = ID(i + 1)
			}
			got := Check(c.attempts)
			other := slices.ContainsFunc(got, func(v Violation) bool { return v.Breach != c.want })
			if other || (len(got) == 0) != (c.want == "") {
				t.Errorf("got %v, want %q", got, c.want)
			}
		})
	}
}
