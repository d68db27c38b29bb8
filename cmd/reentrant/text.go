package main

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// word returns text as it is if it reads as one harmless word on a terminal, and else quoted.
func word[T ~string](text T) string {
	quoted := strconv.Quote(string(text))
	if len(quoted) == len(text)+len(`""`) && !strings.Contains(quoted, " ") {
		return string(text)
	}
	return quoted
}

// escapeControls keeps a message on one line, and keeps it from driving the terminal.
func escapeControls(message string) string {
	return replaceUnprintable(message, func(r rune) string { return strings.Trim(strconv.QuoteRune(r), "'") })
}

// A jsonText escapes every character that is not printable. encoding/json lets through some that a
// terminal obeys, such as U+009B.
type jsonText string

var jsonQuoting = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func (t jsonText) MarshalJSON() ([]byte, error) { //nolint:unparam // json.Marshaler
	escaped := replaceUnprintable(jsonQuoting.Replace(string(t)), func(r rune) (escape string) {
		for _, unit := range utf16.AppendRune(nil, r) {
			escape += fmt.Sprintf(`\u%04x`, unit)
		}
		return escape
	})
	return []byte(`"` + escaped + `"`), nil
}

// exactBytes returns text's bytes if a JSON string cannot hold them, and else nil.
func exactBytes[T ~string](text T) []byte {
	if utf8.ValidString(string(text)) {
		return nil
	}
	return []byte(text)
}

// replaceUnprintable also turns each byte that is not UTF-8 into U+FFFD.
func replaceUnprintable(text string, escape func(rune) string) string {
	var b strings.Builder
	b.Grow(len(text))
	for _, r := range text {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(escape(r))
		}
	}
	return b.String()
}
