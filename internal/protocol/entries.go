package protocol

import (
	"slices"
	"strconv"
	"time"
)

// An Entry is one holder or waiter. An owner that holds from several places has an entry for each.
type Entry struct {
	ID      string // callers that share a place have the same
	Owner   string
	Label   string
	Fence   int64 // 0 for a waiter
	Count   int   // 0 for a waiter, and for a lock that only MinHold keeps closed
	TTL     time.Duration
	Limit   int
	Since   ServerTime // 0 for a waiter of the first release
	Age     time.Duration
	Bounded bool      // it has a MaxHold
	Holds   []HoldRef // what a waiter that has waited for a while holds
}

// StandInFence is the fence of an entry that stands in for an evicted holder.
const StandInFence = 1

// A HoldRef names a hold on some lock.
type HoldRef struct {
	Key   string
	Fence int64
}

// A Member is one of the callers that wait in a place.
type Member struct {
	Owner string
	Holds []HoldRef
}

// Roster stores who waits in a place. age is how long ago the first of them began to.
func Roster(key, id string, age time.Duration, members []Member) Request {
	text := appendNumber(nil, age.Milliseconds())
	for _, m := range members {
		text = appendNumber(appendSized(text, m.Owner), int64(len(m.Holds)))
		for _, h := range m.Holds {
			text = appendSized(appendNumber(text, h.Fence), h.Key)
		}
	}
	return Request{Verb: VerbRoster, Key: key, Subject: id, Parameters: string(text), SlowPath: true}
}

func appendNumber(text []byte, n int64) []byte { return append(strconv.AppendInt(text, n, 10), ' ') }

func appendSized(text []byte, s string) []byte {
	return append(appendNumber(text, int64(len(s))), s...)
}

// ParsePage appends the entries of a page to entries, with one for each member of a shared place. The
// bookmark is empty on the last page.
func ParsePage(page string, entries []Entry) (_ []Entry, bookmark string, err error) {
	s := scanner{rest: page}
	bookmark, now := s.word(), ServerTime(s.number())
	for s.rest != "" && !s.malformed {
		e := Entry{
			ID: s.word(), Fence: s.number(), Count: s.count(), TTL: s.millis(), Limit: s.count(),
			Since: ServerTime(s.number()), Bounded: s.number() == 1, Owner: ownerOfField(s.sized()), Label: s.sized(),
		}
		if e.Since == 0 && e.Fence > StandInFence { // a compact lock has only its fence, which is the time of its grant
			e.Since = ServerTime(e.Fence / 1000)
		}
		first, roster := len(entries), scanner{rest: s.sized()}
		entries = roster.appendMembers(entries, e)
		s.malformed = s.malformed || roster.malformed
		for i := first; i < len(entries); i++ {
			if e := &entries[i]; e.Since != 0 {
				e.Since = min(e.Since, now)
				e.Age = now.Sub(e.Since)
			}
		}
	}
	if s.malformed {
		return nil, "", unexpected(page)
	}
	return entries, bookmark, nil
}

// appendMembers reads the roster of e, and appends e as its members make it.
func (s *scanner) appendMembers(entries []Entry, e Entry) []Entry {
	if s.rest == "" || e.Fence != 0 {
		entries = append(entries, e)
	}
	if s.rest == "" {
		return entries
	}
	first, since := len(entries), ServerTime(s.number())
	for s.rest != "" && !s.malformed {
		waiter := Entry{ID: e.ID, Owner: s.sized(), Label: e.Label, TTL: e.TTL, Limit: e.Limit, Since: since}
		for left := s.count(); left > 0 && !s.malformed; left-- {
			waiter.Holds = append(waiter.Holds, HoldRef{Fence: s.number(), Key: s.sized()})
		}
		if entries = append(entries, waiter); e.Fence != 0 && waiter.Owner == e.Owner {
			entries = slices.Delete(entries, first, len(entries)) // these have had their turn
		}
	}
	return entries
}
