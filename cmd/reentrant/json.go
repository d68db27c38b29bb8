package main

import (
	"encoding/json"
	"io"
	"time"

	"github.com/reentrant/reentrant"
)

// A fence is a JSON number. It counts microseconds, so until the year 2255 it is below 2^53, and
// exact even for readers that have only floating point.
type lockJSON struct {
	Name      jsonText     `json:"name"`
	NameBytes []byte       `json:"name_base64,omitempty"`
	Mode      string       `json:"mode"`
	Limit     int          `json:"limit,omitempty"`
	Fence     int64        `json:"fence"`
	TTL       int64        `json:"ttl_ms"`
	Holders   []holderJSON `json:"holders"`
	Waiters   []waiterJSON `json:"waiters"`
}

type ownerJSON struct {
	Owner      jsonText `json:"owner"`
	OwnerBytes []byte   `json:"owner_base64,omitempty"`
}

type holderJSON struct {
	ownerJSON
	Count int   `json:"count"`
	Fence int64 `json:"fence"`
	TTL   int64 `json:"ttl_ms"`
	activityJSON
}

type waiterJSON struct {
	ownerJSON
	Mode  string `json:"mode"`
	Limit int    `json:"limit,omitempty"`
	activityJSON
}

// An activityJSON says what a holder or a waiter does, and since when if that is known.
type activityJSON struct {
	Label      jsonText  `json:"label"`
	LabelBytes []byte    `json:"label_base64,omitempty"`
	Since      time.Time `json:"since,omitzero"`
	Age        *int64    `json:"age_ms,omitempty"`
}

// A changeJSON is one line of watch.
type changeJSON struct {
	Time time.Time `json:"time"`
	lockJSON
}

func newLockJSON(lock namedState, now time.Time) lockJSON {
	j := lockJSON{
		Name: jsonText(lock.name), NameBytes: exactBytes(lock.name),
		Mode: modeName(lock.Mode), Limit: lock.Limit, Fence: lock.Fence, TTL: lock.TTL.Milliseconds(),
		Holders: make([]holderJSON, len(lock.Holders)), Waiters: make([]waiterJSON, len(lock.Waiters)),
	}
	for i, h := range lock.Holders {
		j.Holders[i] = holderJSON{newOwnerJSON(h.Owner), h.Count, h.Fence, h.TTL.Milliseconds(), newActivityJSON(h.Label, h.Since, now)}
	}
	for i, w := range lock.Waiters {
		j.Waiters[i] = waiterJSON{newOwnerJSON(w.Owner), modeName(w.Mode), w.Limit, newActivityJSON(w.Label, w.Since, now)}
	}
	return j
}

func newOwnerJSON(owner reentrant.Owner) ownerJSON {
	return ownerJSON{jsonText(owner), exactBytes(owner)}
}

func newActivityJSON(label string, since, now time.Time) activityJSON {
	j := activityJSON{Label: jsonText(label), LabelBytes: exactBytes(label)}
	if !since.IsZero() {
		j.Since, j.Age = since.UTC(), new(age(since, now).Milliseconds())
	}
	return j
}

func writeJSON[T lockJSON | []lockJSON | changeJSON](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
