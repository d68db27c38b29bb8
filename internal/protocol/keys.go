// Package protocol is the bytes that pass between a client and Redis: key names, requests, replies and
// notices. It has no clock, network, goroutine or mutex. docs/protocol.md describes what is stored.
package protocol

import (
	"bytes"
	"encoding/base64"
	"strings"

	"github.com/reentrant/reentrant/internal/slot"
)

const (
	// ChannelPrefix begins the name of every channel that the library uses.
	ChannelPrefix = "reentrant:"
	// AlarmChannel tells all clients to check their holds. ParseAlarm reads its messages.
	AlarmChannel = ChannelPrefix + "alarm"
)

// The library's own keys contain marker. In a lock's key that text is always followed by "=", so no
// name collides with them under any prefix.
const (
	marker        = "reentrant.fence"
	escapedMarker = marker + "="
)

// A Prefix goes before every key.
type Prefix string

// LockKey returns the key of the lock called name.
func (p Prefix) LockKey(name string) string { return string(p.AppendLockKey(nil, name)) }

// AppendLockKey appends the key of the lock called name.
func (p Prefix) AppendLockKey(text []byte, name string) []byte {
	start := len(text)
	if text = append(append(text, p...), name...); bytes.Contains(text[start:], []byte(marker)) {
		return append(text[:start], strings.ReplaceAll(string(p)+name, marker, escapedMarker)...)
	}
	return text
}

// Name is the inverse of LockKey.
func (p Prefix) Name(key string) string {
	return strings.TrimPrefix(strings.ReplaceAll(key, escapedMarker, marker), string(p))
}

// FenceKey returns the key of the last fence on a server that has no slots.
func (p Prefix) FenceKey() string { return string(p) + marker }

// SlotFenceKey returns the key of the last fence in a Cluster slot.
func (p Prefix) SlotFenceKey(s uint16) string { return slot.Tagged(p.FenceKey(), s) }

// LedgerKey returns the key that lists the held locks on a server that can evict: those in slot s if
// bySlot is set, and otherwise all.
func (p Prefix) LedgerKey(bySlot bool, s uint16) string {
	if bySlot {
		return slot.Tagged(p.LedgerKey(false, 0), s)
	}
	return string(p) + marker + ".ledger"
}

// FitsCluster reports whether a lock's key and its fence key fall in the same slot. They do not if
// the prefix has an empty or unclosed hash tag.
func (p Prefix) FitsCluster() bool {
	fits := func(name string) bool {
		s := slot.Of(p.LockKey(name))
		return slot.Of(p.SlotFenceKey(s)) == s
	}
	return fits("a") && fits("b")
}

// A ClientID begins the id of each of a client's acquisitions, and names the channel for its notices.
type ClientID string

// clientMark begins the id of a client that keeps the ledger. The first release did not.
const clientMark = "~"

// NewClientID returns a new id.
func NewClientID(random Random) ClientID { return ClientID(appendRandom([]byte(clientMark), random)) }

// Channel returns the channel on which the client hears of grants.
func (c ClientID) Channel() string { return ChannelPrefix + string(c) }

// The last byte of an id tells the script what else there is to know, so that it need not look.
const (
	shareMark = '+' // other callers may share its place
	labelMark = '*' // it has a label
)

// AppendID appends the id of a new acquisition. A token rests on it, so random must be a secret.
func (c ClientID) AppendID(text []byte, random Random, mayShare bool, label string) []byte {
	text = appendRandom(append(append(text, c...), '.'), random)
	switch {
	case mayShare:
		return append(text, shareMark)
	case label != "":
		return append(text, labelMark)
	}
	return text
}

// Random is the random part of an id. It is short, because the script pays for every byte of an id.
type Random [9]byte

func appendRandom(text []byte, random Random) []byte {
	return base64.RawURLEncoding.AppendEncode(text, random[:])
}

// ownerField returns the field that holds an owner's count. The script's own fields start with one
// NUL, so an owner that starts with one gets a second.
func ownerField(owner string) string {
	if strings.HasPrefix(owner, "\x00") {
		return "\x00" + owner
	}
	return owner
}

func ownerOfField(field string) string { return strings.TrimPrefix(field, "\x00") }
