package journal

import (
	"errors"
	"testing"

	"github.com/reentrant/reentrant"
)

func TestCheck(t *testing.T) {
	const writer, reader, permit = reentrant.ModeExclusive, reentrant.ModeShared, reentrant.ModeLimited
	ask := func(job int) Event { return Event{Step: Ask, Caller: Caller{Job: job}} }
	leave := func(job int) Event { return Event{Step: Leave, Caller: Caller{Job: job}} }
	enter := func(job int, mode reentrant.Mode, fence int64) Event {
		return Event{Step: Enter, Caller: Caller{Job: job}, Mode: mode, Limit: 2, Fence: fence}
	}
	for name, test := range map[string]struct {
		events []Event
		want   error
	}{
		"writers in turn":          {[]Event{enter(1, writer, 1), leave(1), enter(2, writer, 2)}, nil},
		"two writers":              {[]Event{enter(1, writer, 1), enter(2, writer, 2)}, ErrOverlap},
		"a reader beside a writer": {[]Event{enter(1, writer, 1), enter(2, reader, 2)}, ErrOverlap},
		"a permit beside a reader": {[]Event{enter(1, reader, 1), enter(2, permit, 2)}, ErrOverlap},
		"all the permits":          {[]Event{enter(1, permit, 1), enter(2, permit, 2)}, nil},
		"a permit too many":        {[]Event{enter(1, permit, 1), enter(2, permit, 2), enter(3, permit, 3)}, ErrOverlap},
		"a writer's fence falls":   {[]Event{enter(1, writer, 2), leave(1), enter(2, writer, 1)}, ErrFence},
		"readers let in together":  {[]Event{ask(1), ask(2), enter(1, reader, 2), enter(2, reader, 1)}, nil},
		"a later reader's falls":   {[]Event{ask(1), enter(1, reader, 2), ask(2), enter(2, reader, 1)}, ErrFence},
		"a fence is given twice":   {[]Event{enter(1, reader, 1), enter(2, reader, 1)}, ErrFence},
	} {
		if err := Check(test.events); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}
