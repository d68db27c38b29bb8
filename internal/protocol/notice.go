package protocol

import (
	"strings"

	"github.com/reentrant/reentrant/internal/slot"
)

// A Notice is a message to one waiter. It brings a grant, or with a Seq of 0 tells the waiter to ask now.
type Notice struct {
	ID       string // the acquisition's
	Seq      int64  // of the request that last renewed the waiter's place
	Receipt  Receipt
	Reserved bool // as in a Reply
}

// ParseNotice reads a message from a client's channel. A malformed grant becomes a plain call to ask.
func ParseNotice(payload string) Notice {
	s := scanner{rest: payload}
	id := s.word()
	if n := (Notice{ID: id, Seq: s.number(), Reserved: s.skip("+"), Receipt: s.receipt()}); !s.malformed {
		return n
	}
	return Notice{ID: id}
}

// An Alarm says which holds may no longer be in Redis.
type Alarm struct {
	Name   string                // of one lock, if it is for only that
	Covers func(key string) bool // if it is for many; nil if it is for one, or for another prefix
}

// ParseAlarm reads a message from AlarmChannel, which is the key of a lock, a ledger or a record.
func (p Prefix) ParseAlarm(key string) Alarm {
	switch {
	case strings.HasPrefix(key, p.LedgerKey(false, 0)+"{"):
		s := slot.Of(key)
		return Alarm{Covers: func(key string) bool { return slot.Of(key) == s }}
	case strings.HasPrefix(key, p.FenceKey()+"."):
		return Alarm{Covers: func(string) bool { return true }}
	}
	return Alarm{Name: p.Name(key)}
}
