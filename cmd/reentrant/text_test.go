package main

import (
	"encoding/json"
	"testing"
)

func TestTextCannotDriveATerminal(t *testing.T) {
	for _, c := range []struct{ text, word, message, json string }{
		{"order:42", "order:42", "order:42", `"order:42"`},
		{"größe<&>", "größe<&>", "größe<&>", `"größe<&>"`},
		{`a "b" \`, `"a \"b\" \\"`, `a "b" \`, `"a \"b\" \\"`},
		{"a b", `"a b"`, "a b", `"a b"`},
		{"\t\n\x1b\x7f", `"\t\n\x1b\x7f"`, `\t\n\x1b\x7f`, `"\u0009\u000a\u001b\u007f"`},
		{"\u009b\u202e\U000e0001", `"\u009b\u202e\U000e0001"`, `\u009b\u202e\U000e0001`, `"\u009b\u202e\udb40\udc01"`},
		{"\x9b", `"\x9b"`, "\ufffd", "\"\ufffd\""},
	} {
		equal(t, "word", word(c.text), c.word)
		equal(t, "message", escapeControls(c.text), c.message)
		encoded, err := jsonText(c.text).MarshalJSON()
		must(t, err)
		equal(t, "JSON", string(encoded), c.json)

		var decoded string
		must(t, json.Unmarshal(encoded, &decoded))
		if exact := exactBytes(c.text); exact != nil {
			decoded = string(exact)
		}
		equal(t, "read back", decoded, c.text)
	}
}
