package hold

import (
	"errors"

	"github.com/reentrant/reentrant/internal/errs"
	"github.com/reentrant/reentrant/internal/protocol"
)

// ErrParentEnded means that the level to be re-entered ended first. The caller looks at its ctx again.
var ErrParentEnded = errors.New("the level ended")

// A Level is one acquisition within a hold. The caller sets the exported fields.
type Level[T any] struct {
	Value     T
	Parent    *Level[T] // the level that it re-enters; nil for the outermost
	Goroutine int64     // the one that takes it

	position position
	unlocked bool  // its owner has called Unlock
	count    int32 // the hold count that it made
	cause    error // why it ended; nil while it lasts

	previous, next *Level[T] // its neighbours in the stack, or in its parent's queue
	queue          chain[T]  // the re-entries that wait for it to be on top
}

type position uint8

const (
	outside position = iota
	queued
	uncounted // on the stack, but Redis has yet to count it
	counted
)

// Entered reports whether the level is on the stack.
func (l *Level[T]) Entered() bool { return l.position >= uncounted }

// Count returns the hold count that the level made.
func (l *Level[T]) Count() int { return int(l.count) }

// Cause returns why the level ended, or nil.
func (l *Level[T]) Cause() error { return l.cause }

// A chain is a doubly linked list of levels.
type chain[T any] struct{ first, last *Level[T] }

func (c *chain[T]) append(l *Level[T]) {
	if l.previous = c.last; c.last == nil {
		c.first = l
	} else {
		c.last.next = l
	}
	c.last = l
}

func (c *chain[T]) remove(l *Level[T]) {
	if l.previous == nil {
		c.first = l.next
	} else {
		l.previous.next = l.next
	}
	if l.next == nil {
		c.last = l.previous
	} else {
		l.next.previous = l.previous
	}
	l.previous, l.next, l.position = nil, nil, outside
}

// A Stack is the levels of one hold, and the re-entries that wait for their turn.
//
// Sharing a ctx must not be enough to be inside together, or ten workers under one hold would all
// have the lock at once. So a re-entry goes ahead only from the top: its parent is the top level, or
// its goroutine took the top level.
type Stack[T any] struct {
	levels      chain[T]
	depth       int
	changes     int64
	byGoroutine map[int64]*Level[T] // the queued levels
}

// Turns says what a re-entry does when another goroutine is inside.
type Turns uint8

// The ways to meet another goroutine.
const (
	WaitForTurn Turns = iota
	FailIfTaken
	NoTurns // readers run together
)

// Depth returns the number of levels.
func (s *Stack[T]) Depth() int { return s.depth }

// Enter pushes a level or, if it must wait, queues it. [Level.Entered] tells which.
func (s *Stack[T]) Enter(l *Level[T], turns Turns) error {
	switch top := s.levels.last; {
	case l.Parent != nil && l.Parent.cause != nil:
		return ErrParentEnded
	case s.depth >= protocol.MaxDepth:
		return protocol.ErrTooDeep
	case top == l.Parent || top.Goroutine == l.Goroutine || turns == NoTurns:
		s.push(l)
		return nil
	case turns == FailIfTaken:
		return errs.ErrBusy
	}
	if s.byGoroutine == nil {
		s.byGoroutine = map[int64]*Level[T]{}
	}
	l.Parent.queue.append(l)
	l.position, s.byGoroutine[l.Goroutine] = queued, l
	return nil
}

func (s *Stack[T]) push(l *Level[T]) {
	s.levels.append(l)
	s.depth++
	s.changes++
	l.position, l.count = uncounted, int32(s.depth) //nolint:gosec // at most MaxDepth
}

// Unqueue ends a level's wait for its turn. It does nothing if the level is not waiting.
func (s *Stack[T]) Unqueue(l *Level[T]) {
	if l.position == queued {
		l.Parent.queue.remove(l)
		delete(s.byGoroutine, l.Goroutine)
	}
}

// Remove takes a level off the stack, wherever it is. It returns the queued level that this lets in, or nil.
func (s *Stack[T]) Remove(l *Level[T]) (admitted *Level[T]) {
	s.levels.remove(l)
	s.depth--
	s.changes++
	top := s.levels.last
	if top == nil || len(s.byGoroutine) == 0 {
		return nil
	}
	if admitted = top.queue.first; admitted == nil {
		admitted = s.byGoroutine[top.Goroutine]
	}
	if admitted != nil {
		s.Unqueue(admitted)
		s.push(admitted)
	}
	return admitted
}
