package protocol

import (
	"encoding/json"
	"time"

	"github.com/reentrant/reentrant/internal/slot"
)

// A ServerTime is a reading of Redis's clock, in milliseconds since 1970. 0 means never.
type ServerTime int64

// Add returns the time d after t.
func (t ServerTime) Add(d time.Duration) ServerTime { return t + ServerTime(d.Milliseconds()) }

// Sub returns the time from u to t.
func (t ServerTime) Sub(u ServerTime) time.Duration { return time.Duration(t-u) * time.Millisecond }

// Eviction is what a server may evict.
type Eviction uint8

// The kinds of maxmemory-policy.
const (
	EvictsNothing  Eviction = iota
	EvictsVolatile          // keys with a TTL, such as locks
	EvictsAnything
)

// A Record is what clients have agreed about one primary. It is stored there with no TTL, so it
// reaches the replicas and any snapshot. Package primary decides what it says.
type Record struct {
	Version int64      `json:"version"` // rises with each write
	Written ServerTime `json:"written"`
	Created ServerTime `json:"created"` // when a client found no record

	// Which server it describes.
	RunID      string     `json:"runId,omitempty"` // empty if no client may read INFO
	ReplID     string     `json:"replId,omitempty"`
	Generation int64      `json:"generation,omitempty"` // rises when another server has the record
	Since      ServerTime `json:"since"`                // when this one started or took over
	Promoted   bool       `json:"promoted,omitempty"`   // it took over as a replica
	Eviction   Eviction   `json:"eviction,omitempty"`
	Relented   ServerTime `json:"relented,omitempty"` // since when its policy has been milder than Eviction

	// Recovery.
	Forgot      ServerTime `json:"forgot,omitempty"` // it may lack grants that were made before this
	LeaseMillis int64      `json:"lease"`            // the longest that a client has used

	// Replication.
	Replicas   int        `json:"replicas,omitempty"`   // how many must confirm a grant
	Confirmers Confirmers `json:"confirmers,omitempty"` // which clients wait for them
	ShortSince ServerTime `json:"shortSince,omitempty"` // since when fewer have confirmed
	Syncs      int64      `json:"syncs,omitempty"`      // the server's count of synchronizations at ShortSince
	Missing    int        `json:"missing,omitempty"`    // how many the primary is going on without
	Dropped    ServerTime `json:"dropped,omitempty"`    // when Missing last rose
	Vouched    ServerTime `json:"vouched,omitempty"`    // the last evidence that it has not been replaced

	// Its Sentinels, as they were heard while all replicas confirmed.
	Listened  bool   `json:"listened,omitempty"`
	Sentinels int    `json:"sentinels,omitempty"`
	Address   string `json:"address,omitempty"` // what they call this server
}

// Confirmers says which clients have their grants confirmed by every replica.
type Confirmers uint8

// A higher value overrides a lower one.
const (
	NoneYet Confirmers = iota
	AllClients
	NotAllClients
)

// RecordKey returns the key at a rank from 0 to slot.Count-1. A primary keeps its record at the first
// key that it serves. Ranks are scattered over the slots, so that resharding seldom moves a record.
func (p Prefix) RecordKey(rank uint16) string {
	const stride = 10_125 // odd, so that every slot has a rank
	return slot.Tagged(p.FenceKey()+".server", rank*stride%slot.Count)
}

// SplitRecord reads the reply to [Scripts.ReadRecord].
func SplitRecord(reply string) (now ServerTime, record string) {
	s := scanner{rest: reply}
	return ServerTime(s.number()), s.rest
}

// ProbeKey returns a key that a client may write and remove in order to learn about a server.
func (p Prefix) ProbeKey(suffix string) string { return p.FenceKey() + ".probe" + suffix }

// ParseRecord returns false if text is not a record.
func ParseRecord(text string) (r Record, ok bool) {
	if json.Unmarshal([]byte(text), &r) != nil || r.Created <= 0 || r.Eviction > EvictsAnything {
		return Record{}, false
	}
	return r, true
}

// String returns the record as it is stored.
func (r Record) String() string {
	text, _ := json.Marshal(r) // numbers and strings cannot fail
	return string(text)
}
