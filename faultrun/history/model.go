package history

import (
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

const searchLimit = time.Minute

// lockState is one name, as a lock on one machine would keep it.
type lockState struct {
	holders []holder
	fence   int64
}

type holder struct {
	id    ID
	limit int
}

// A step is an operation of the model. It reports whether the state allows it.
type step func(lockState) (bool, lockState)

var lockModel = porcupine.Model{
	Init: func() any { return lockState{} },
	Step: func(state, input, _ any) (bool, any) { return input.(step)(state.(lockState)) },
	Equal: func(x, y any) bool {
		a, b := x.(lockState), y.(lockState)
		return a.fence == b.fence && slices.Equal(a.holders, b.holders)
	},
}

// enter keeps readers apart from permits, and passes nobody's limit.
func (a Attempt) enter(s lockState) (bool, lockState) {
	objects := func(h holder) bool {
		return (h.limit == Shared) != (a.Limit == Shared) || len(s.holders) >= min(h.limit, a.Limit)
	}
	if slices.ContainsFunc(s.holders, objects) || a.Fence <= s.fence {
		return false, s
	}
	return true, lockState{append(slices.Clip(s.holders), holder{a.ID, a.Limit}), a.Fence}
}

// downgrade finds only a itself among the holders, since that is exclusive.
func (a Attempt) downgrade(s lockState) (bool, lockState) {
	s.holders = []holder{{a.ID, Shared}}
	return true, s
}

func (a Attempt) leave(s lockState) (bool, lockState) {
	s.holders = slices.DeleteFunc(slices.Clone(s.holders), func(h holder) bool { return h.id == a.ID })
	return true, s
}

// linearize looks for an order of one name's holds that the model allows. Each grant was made at some
// moment during the call, by Redis or by the holder before. The holder stayed until it last saw its ctx live.
func linearize(holds []Attempt) porcupine.CheckResult {
	var operations []porcupine.Operation
	add := func(s step, from, to Time) {
		operations = append(operations, porcupine.Operation{Input: s, Call: int64(from), Return: int64(to)})
	}
	for _, h := range holds {
		add(h.enter, h.Asked, h.Granted)
		if h.Downgraded != 0 && h.Downgraded <= h.LastLive {
			add(h.downgrade, h.Downgraded, h.Downgraded)
		}
		add(h.leave, h.LastLive+1, h.LastLive+1)
	}
	return porcupine.CheckOperationsTimeout(lockModel, operations, searchLimit)
}
