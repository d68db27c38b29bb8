package protocol

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"strconv"
	"strings"

	"github.com/reentrant/reentrant/internal/errs"
)

const (
	maxTokenBytes = 8 << 10
	tokenPrefix   = "r1."
)

// A Digest stands for a lock's key in a token, which must stay short however long the key is.
type Digest [16]byte

// DigestOf returns the digest of a key.
func DigestOf(key string) Digest {
	sum := sha256.Sum256([]byte(key))
	return Digest(sum[:16])
}

// A Claim is the part of a token that names one grant.
type Claim struct {
	Key   Digest
	ID    string // the secret
	Fence int64
	Owner string
	Depth int // how many tokens led to the grant: 0 for the caller that took the lock
}

// Maker returns the text for [Terms.Maker].
func (c Claim) Maker() string { return c.ID + "," + numbers(',', c.Fence, int64(c.Depth)+1) }

// Depth returns the [Claim.Depth] of a grant with these terms.
func (t Terms) Depth() int {
	depth, _ := strconv.Atoi(t.Maker[strings.LastIndexByte(t.Maker, ',')+1:]) // 0 if there is no maker
	return depth
}

// FormatToken returns claims as text that is safe in a header.
func FormatToken(claims []Claim) (string, error) {
	var data []byte
	for _, c := range claims {
		data = appendNumber(appendSized(data, string(c.Key[:])), c.Fence)
		data = appendNumber(appendSized(appendSized(data, c.ID), c.Owner), int64(c.Depth))
	}
	data = binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
	token := tokenPrefix + base64.RawURLEncoding.EncodeToString(data)
	if len(token) > maxTokenBytes {
		return "", errs.Invalid("a token for %d holds would pass %d bytes", len(claims), maxTokenBytes)
	}
	return token, nil
}

var errBadToken = errs.Invalid("the token is damaged, or is not one") // never shows the text, which is a secret

// ParseToken is the inverse of FormatToken.
func ParseToken(token string) (claims []Claim, _ error) {
	if len(token) > maxTokenBytes {
		return nil, errs.Invalid("a token is at most %d bytes long, got %d", maxTokenBytes, len(token))
	}
	encoded, marked := strings.CutPrefix(token, tokenPrefix)
	data, err := base64.RawURLEncoding.Strict().DecodeString(encoded)
	end := len(data) - crc32.Size
	if !marked || err != nil || end <= 0 || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return nil, errBadToken
	}
	for s := (scanner{rest: string(data[:end])}); s.rest != ""; {
		key, c := s.sized(), Claim{Fence: s.number(), ID: s.sized(), Owner: s.sized(), Depth: s.count()}
		// The id becomes a word of the script's parameters.
		plainID := c.ID != "" && !strings.ContainsFunc(c.ID, func(r rune) bool { return r <= ' ' || r > '~' || r == ',' })
		if s.malformed || len(key) != len(c.Key) || !plainID || c.Owner == "" || c.Fence <= StandInFence {
			return nil, errBadToken
		}
		copy(c.Key[:], key)
		claims = append(claims, c)
	}
	return claims, nil
}
