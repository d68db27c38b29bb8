package reentrant

import (
	"github.com/reentrant/reentrant/internal/hold"
	"github.com/reentrant/reentrant/internal/protocol"
)

// Redis lets in whoever presents the holder's owner. So workers that call Do with one WithOwner ctx
// would all be inside together. They take turns in this process first, by the rule for workers under
// one hold, with the WithOwner ctx in the place of that hold.

type turnKey struct {
	named *Owner
	name  string
}

// An ownerStack is the Do calls on one name that share one WithOwner ctx. A level's value is closed
// when its turn comes.
type ownerStack struct {
	hold.Stack[chan struct{}]
	key  turnKey
	base hold.Level[chan struct{}]
}

// An ownerTurn is one such call.
type ownerTurn struct {
	hold.Level[chan struct{}]
	stack *ownerStack
}

// takeOwnerTurn returns nil if the acquisition needs no turn.
func (a *acquisition) takeOwnerTurn(name string, mayWait bool) (*ownerTurn, error) {
	if a.named == nil || a.by != byDo || a.Limit == protocol.Shared {
		return nil, nil //nolint:nilnil // as documented
	}
	rule := hold.FailIfTaken
	if mayWait && a.maxWait > 0 {
		rule = hold.WaitForTurn
	}
	t, key := &a.client.table, turnKey{a.named, name}
	t.mu.Lock()
	stack := t.turns[key]
	if stack == nil {
		stack = &ownerStack{key: key}
		_ = stack.Enter(&stack.base, rule) // an empty stack takes anything
		t.turns[key] = stack
	}
	turn := &ownerTurn{stack: stack}
	turn.Parent, turn.Goroutine = &stack.base, a.goroutine
	if err := stack.Enter(&turn.Level, rule); err != nil || turn.Entered() {
		t.mu.Unlock()
		return turn, err
	}
	turn.Value = make(chan struct{})
	t.mu.Unlock()

	err := a.awaitTurn(name, turn.Value)

	t.mu.Lock()
	defer t.mu.Unlock()
	if turn.Entered() {
		return turn, nil
	}
	stack.Unqueue(&turn.Level)
	return nil, err
}

func (t *table) passTurnLocked(turn *ownerTurn) {
	if next := turn.stack.Remove(&turn.Level); next != nil {
		close(next.Value)
	} else if turn.stack.Depth() == 1 {
		delete(t.turns, turn.stack.key)
	}
}
