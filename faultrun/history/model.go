package history

import (
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

const searchLimit = time.Minute

// lockState is one name, as a lock on one machine would keep it.
type lockState struct {
	holders []ID
	limit   int
	fence   int64
}

// A step is an operation of the model. It reports whether the state allows it.
type step func(lockState) (bool, lockState)

var lockModel = porcupine.Model{
	Init: func() any { return lockState{} },
	Step: func(state, input, _ any) (bool, any) { return input.(step)(state.(lockState)) },
	Equal: func(x, y any) bool {
		a, b := x.(lockState), y.(lockState)
		return a.fence == b.fence && a.limit == b.limit && slices.Equal(a.holders, b.holders)
	},
}

func (a Attempt) enter(s lockState) (bool, lockState) {
	fits := len(s.holders) == 0 || (a.Limit == s.limit && len(s.holders) < a.Limit)
	if !fits || a.Fence <= s.fence {
		return false, s
	}
	s.limit, s.fence = a.Limit, a.Fence
	s.holders = append(slices.Clip(s.holders), a.ID)
	return true, s
}

func (a Attempt) leave(s lockState) (bool, lockState) {
	s.holders = slices.DeleteFunc(slices.Clone(s.holders), func(id ID) bool { return id == a.ID })
	return true, s
}

// linearize looks for an order of one name's holds that the model allows. Redis made each grant at
// some moment during the call, and the holder stayed until it last saw its ctx live.
func linearize(holds []Attempt) porcupine.CheckResult {
	var operations []porcupine.Operation
	add := func(s step, from, to Time) {
		operations = append(operations, porcupine.Operation{Input: s, Call: int64(from), Return: int64(to)})
	}
	for _, h := range holds {
		add(h.enter, h.Asked, h.Granted)
		add(h.leave, h.LastLive+1, h.LastLive+1)
	}
	return porcupine.CheckOperationsTimeout(lockModel, operations, searchLimit)
}
