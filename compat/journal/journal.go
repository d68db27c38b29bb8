// Package journal records who is inside which lock, and checks the record. All processes append to one
// file, so its lines are in the order in which things happened, and no clock is needed.
package journal

import (
	"bytes"
	"encoding/json"
	"os"
	"sync"

	"github.com/reentrant/reentrant"
)

// A Step is a point in one turn at a lock.
type Step string

// The steps, in order.
const (
	Ask   Step = "ask"   // before the call
	Enter Step = "enter" // after the grant
	Leave Step = "leave" // before the release
)

// A Caller is one goroutine of one process.
type Caller struct{ Process, Job int }

// An Event is one line of the journal.
type Event struct {
	Step   Step
	Caller Caller
	Name   string
	Mode   reentrant.Mode
	Limit  int
	Fence  int64 // 0 in an Ask
}

// A Writer appends to a journal from any goroutine. Its file stays open until the process ends.
type Writer struct{ file func() (*os.File, error) }

// NewWriter returns a Writer of the journal at path.
func NewWriter(path string) *Writer {
	return &Writer{sync.OnceValues(func() (*os.File, error) {
		return os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600) //nolint:gosec // in the test's own folder
	})}
}

// Write appends e in one system call, so that lines do not mix.
func (w *Writer) Write(e Event) error {
	file, err := w.file()
	if err != nil {
		return err
	}
	return json.NewEncoder(file).Encode(e)
}

// Read returns the events of the journal at path.
func Read(path string) ([]Event, error) {
	text, err := os.ReadFile(path) //nolint:gosec // in the test's own folder
	if err != nil {
		return nil, err
	}
	var events []Event
	for line := range bytes.Lines(text) {
		var e Event
		if err := json.Unmarshal(line, &e); err != nil {
			return nil, err
		}
		events = append(events, e)
	}
	return events, nil
}
