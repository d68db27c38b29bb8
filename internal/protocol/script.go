package protocol

import (
	"crypto/sha1" //nolint:gosec // Redis names a script by this hash
	"encoding/hex"
	"io/fs"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// The script uses these too.
const (
	// PlaceLease is how long a place in line lasts unless its waiter asks again.
	PlaceLease = 3 * time.Second
	// PollInterval is how often a waiter asks again.
	PollInterval = PlaceLease / 3
	// QuietTime is how long nothing is granted after an alarm, so that holders hear of a loss first.
	QuietTime = 200 * time.Millisecond
	// PartySize is the most callers that share a place in line. A grant reserves a fence for each.
	PartySize = 128
	// MaxDepth is the most levels that one hold may have.
	MaxDepth = 10_000
)

// scriptFiles are joined in this order. Each uses only what earlier ones define.
var scriptFiles = []string{
	"call", "ledger", "compact", "list", "holders", "evicted", "line", "acquire", "update", "restore", "release",
	"inspect", "dispatch",
}

// Scripts are the Lua that a client sends.
type Scripts struct {
	locks  [EvictsAnything + 1]Script
	server string
}

// A Script serves requests on one kind of server.
type Script struct {
	source, hash any // strings, converted once so that a call does not allocate for them
}

// Comments are most of the bytes, and the source is sent again whenever Redis has lost it.
var commentLine = regexp.MustCompile(`(?m)^\s*--.*\n`)

// NewScripts builds the scripts from the files of the lua folder. It panics if one is missing.
func NewScripts(folder fs.FS, wakeRedisson bool) *Scripts {
	join := func(names ...string) string {
		var joined []byte
		for _, name := range names {
			text, err := fs.ReadFile(folder, name+".lua")
			if err != nil {
				panic(err)
			}
			joined = append(joined, text...)
		}
		// Constants are written in place, since Lua would pay for a variable on every call.
		return strings.NewReplacer(
			"WAKE_REDISSON", strconv.FormatBool(wakeRedisson),
			"CHANNEL_PREFIX", strconv.Quote(ChannelPrefix),
			"ALARM_CHANNEL", strconv.Quote(AlarmChannel),
			"CLIENT_MARK", strconv.Itoa(int(clientMark[0])),
			"SHARE_MARK", strconv.Itoa(shareMark),
			"LABEL_MARK", strconv.Itoa(labelMark),
			"SHARED", strconv.Quote(strconv.Itoa(Shared)),
			"STAND_IN_FENCE", strconv.Quote(strconv.Itoa(StandInFence)),
			"PARTY_SIZE", strconv.Itoa(PartySize),
			"MAX_DEPTH", strconv.Itoa(MaxDepth),
			"PLACE_LEASE", numbers(' ', PlaceLease.Milliseconds()),
			"QUIET_TIME", numbers(' ', QuietTime.Milliseconds()),
			"LONGEST_SLEEP", numbers(' ', (PollInterval+PollInterval/10).Milliseconds()),
		).Replace(string(commentLine.ReplaceAll(joined, nil)))
	}
	s, locks := &Scripts{server: join("server")}, join(scriptFiles...)
	for eviction := range EvictsAnything + 1 {
		source := strings.NewReplacer(
			"EVICTS_LOCKS", strconv.FormatBool(eviction != EvictsNothing),
			"EVICTS_LEDGER", strconv.FormatBool(eviction == EvictsAnything),
		).Replace(locks)
		hash := sha1.Sum([]byte(source)) //nolint:gosec // as above
		s.locks[eviction] = Script{source, hex.EncodeToString(hash[:])}
	}
	return s
}

// For returns the script for a server that evicts so.
func (s *Scripts) For(e Eviction) *Script { return &s.locks[e] }

// ReadRecord returns the command that reads a record, and the server's clock.
func (s *Scripts) ReadRecord(key string) []any { return []any{"eval", s.server, 1, key, "read"} }

// SwapRecord returns the command that writes a record if it still has the text old. The reply is 1 if so.
func (s *Scripts) SwapRecord(key, old, text, runID string, alarm bool) []any {
	return []any{"eval", s.server, 1, key, "swap", old, text, bit(alarm), runID}
}

// Mark returns the command that makes a key which soon expires.
func (s *Scripts) Mark(key string) []any { return []any{"eval", s.server, 1, key, "mark"} }

// Touch returns the command that makes a key and removes it, which gives the replicas something to confirm.
func (s *Scripts) Touch(key string) []any { return []any{"eval", s.server, 1, key, "touch"} }

// FindMark returns a command that a proxy routes by the key route. The reply is 1 if mark is there too.
func FindMark(route, mark string) []any {
	return []any{"eval", "return redis.call('EXISTS', KEYS[2])", 2, route, mark}
}

// SideKeys are the library's own keys that a script call may use. Either may be empty.
type SideKeys struct {
	Ledger string // only for a script that is for a server that evicts
	Fence  string // without it nothing is granted
}

// Command returns the command that serves requests in one call, as lua/call.lua describes. Requests
// that are in the order of [Compare] make the shortest one.
func (s *Script) Command(requests []*Request, keys SideKeys, withSource bool) []any {
	args := make([]any, 3, 9+3*len(requests))
	args[0], args[1] = "evalsha", s.hash
	if withSource {
		args[0], args[1] = "eval", s.source
	}
	for _, r := range requests {
		args = append(args, r.Key)
	}
	if keys.Ledger != "" {
		args = append(args, keys.Ledger)
	}
	if keys.Fence != "" {
		args = append(args, keys.Fence)
	}
	args[2] = len(args) - 3
	args = append(args, len(requests))

	for first, end := 0, 0; first < len(requests); first = end {
		run := requests[first]
		for end < len(requests) && Compare(run, requests[end]) == 0 {
			end++
		}
		verb, withOwner := run.wireVerb()
		args = append(args, verb, end, run.Parameters)
		for _, r := range requests[first:end] {
			if args = append(args, r.Subject); withOwner {
				args = append(args, r.Owner)
			}
		}
	}
	return args
}
