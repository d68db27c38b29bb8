package main

import (
	"encoding/json"
	"io"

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
}

type waiterJSON struct {
	ownerJSON
	Mode  string `json:"mode"`
	Limit int    `json:"limit,omitempty"`
}

func newLockJSON(lock namedState) lockJSON {
	j := lockJSON{
		Name: jsonText(lock.name), NameBytes: exactBytes(lock.name),
		Mode: modeName(lock.Mode), Limit: lock.Limit, Fence: lock.Fence, TTL: lock.TTL.Milliseconds(),
		Holders: make([]holderJSON, len(lock.Holders)), Waiters: make([]waiterJSON, len(lock.Waiters)),
	}
	for i, h := range lock.Holders {
		j.Holders[i] = holderJSON{newOwnerJSON(h.Owner), h.Count, h.Fence, h.TTL.Milliseconds()}
	}
	for i, w := range lock.Waiters {
		j.Waiters[i] = waiterJSON{newOwnerJSON(w.Owner), modeName(w.Mode), w.Limit}
	}
	return j
}

func newOwnerJSON(owner reentrant.Owner) ownerJSON {
	return ownerJSON{jsonText(owner), exactBytes(owner)}
}

func writeJSON[T lockJSON | []lockJSON](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
