package history

import (
	"slices"
	"testing"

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
		"a fence repeats":        {attempts: []Attempt{held(Exclusive, 1, 10, 20), held(Exclusive, 1, 30, 40)}, want: FenceOrder},
		"a waiter's fence falls": {attempts: []Attempt{held(Exclusive, 2, 10, 20), askedAt(5, held(Exclusive, 1, 30, 40))}, want: FenceOrder},

		"workers take turns":     {attempts: []Attempt{held(2, 1, 10, 50), inner(1, 2, 20, 25), inner(1, 2, 30, 35)}},
		"workers meet":           {attempts: []Attempt{held(2, 1, 10, 50), inner(1, 2, 20, 32), inner(1, 2, 30, 35)}, want: Conflict},
		"a reader's workers":     {attempts: []Attempt{held(Shared, 1, 10, 50), inner(1, 2, 20, 32), inner(1, 3, 30, 35)}},
		"a re-entry's new fence": {attempts: []Attempt{held(Exclusive, 1, 10, 50), inner(2, 2, 20, 25)}, want: BadReentry},
		"counted twice":          {attempts: []Attempt{held(Exclusive, 1, 10, 50), inner(1, 3, 20, 25)}, want: BadReentry},
		"only a re-entry meets":  {attempts: []Attempt{held(Exclusive, 1, 10, 10), inner(1, 2, 20, 35), held(Exclusive, 2, 30, 40)}, want: Conflict},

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
