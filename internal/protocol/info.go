package protocol

import (
	"strconv"
	"strings"
	"time"
)

// Info is what a server says of itself in reply to INFO. It is empty if INFO is refused.
type Info struct {
	RunID     string
	Uptime    time.Duration // may be rounded up by a second
	Miniredis bool

	Replica  bool
	ReplID   string
	FormerID string // the replication id before ReplID
	// Inherited is set if the backlog reaches back before the change of id, as only a former replica's can.
	Inherited    bool
	Online       int   // replicas that are listed as online, whether or not they confirm writes
	Syncs        int64 // how often a replica has connected
	NeedsReplica bool  // min-replicas-to-write is set

	Policy   string
	Eviction Eviction
}

// InfoField returns a field of INFO's reply, or "".
func InfoField(text, name string) string {
	_, rest, _ := strings.Cut(text, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// ParseInfo reads the reply to INFO. A server that does not say what it evicts may evict anything.
func ParseInfo(text string) Info {
	number := func(name string) int64 {
		n, _ := strconv.ParseInt(InfoField(text, name), 10, 64) // 0 if the server has no such field
		return n
	}
	info := Info{
		RunID:  InfoField(text, "run_id"),
		Uptime: time.Duration(number("uptime_in_seconds")) * time.Second,
		// No real server begins with this section, or ends a line without a carriage return.
		Miniredis:    strings.HasPrefix(text, "# Clients\nconnected_clients:"),
		Replica:      InfoField(text, "role") == "slave",
		ReplID:       InfoField(text, "master_replid"),
		FormerID:     InfoField(text, "master_replid2"),
		Inherited:    number("repl_backlog_first_byte_offset") < number("second_repl_offset"),
		Online:       strings.Count(text, ",state=online"),
		Syncs:        number("sync_full") + number("sync_partial_ok"),
		NeedsReplica: InfoField(text, "min_slaves_good_slaves") != "",
		Policy:       InfoField(text, "maxmemory_policy"),
		Eviction:     EvictsAnything,
	}
	switch {
	case info.Policy == "noeviction" || InfoField(text, "maxmemory") == "0":
		info.Eviction = EvictsNothing
	case strings.HasPrefix(info.Policy, "volatile-"):
		info.Eviction = EvictsVolatile
	}
	return info
}

// HelloChannel is where each Sentinel greets the servers that it watches, every 2 s.
const HelloChannel = "__sentinel__:hello"

// ParseHello returns a Sentinel's id and the address that it takes for the primary's.
func ParseHello(payload string) (sentinel, primary string, ok bool) {
	fields := strings.Split(payload, ",") // ip, port, id, epoch, name, primary's ip, its port, its epoch
	if len(fields) != 8 {
		return "", "", false
	}
	return fields[2], fields[5] + ":" + fields[6], true
}
