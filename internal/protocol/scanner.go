package protocol

import (
	"math"
	"strconv"
	"strings"
	"time"
)

// A scanner reads words that are separated by spaces. It notes a malformed one and goes on, so that a
// parser checks only once, at its end.
type scanner struct {
	rest      string
	malformed bool
}

func (s *scanner) until(separator string) (text string) {
	text, s.rest, _ = strings.Cut(s.rest, separator)
	return text
}

func (s *scanner) word() string { return s.until(" ") }

// skip reports whether the text goes on with prefix, and passes over it if so.
func (s *scanner) skip(prefix string) (found bool) {
	s.rest, found = strings.CutPrefix(s.rest, prefix)
	return found
}

// between reads a number from least to most. It returns least if there is none.
func (s *scanner) between(least, most int64) int64 {
	n, err := strconv.ParseInt(s.word(), 10, 64)
	if err != nil || n < least || n > most {
		s.malformed = true
		return least
	}
	return n
}

func (s *scanner) number() int64 { return s.between(0, math.MaxInt64) }

func (s *scanner) count() int { return int(s.between(0, math.MaxInt32)) }

// millis allows -1, which is what Redis gives as the TTL of a key that has none.
func (s *scanner) millis() time.Duration {
	const longest = math.MaxInt64 / int64(time.Millisecond)
	return time.Duration(min(s.between(-1, math.MaxInt64), longest)) * time.Millisecond
}

// sized reads "<length> <bytes>".
func (s *scanner) sized() (text string) {
	length := s.number()
	if length > int64(len(s.rest)) {
		s.malformed, length = true, 0
	}
	text, s.rest = s.rest[:length], s.rest[length:]
	return text
}
