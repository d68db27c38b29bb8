package protocol

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/reentrant/reentrant/internal/errs"
)

var sampleClaims = []Claim{
	{Key: DigestOf("a"), ID: "~client.random+", Fence: 2, Owner: "host_1-1_uuid"},
	{Key: DigestOf("b"), ID: "x", Fence: math.MaxInt64, Owner: "\x00 12 \r\n,\xff", Depth: 7},
}

func mustFormatToken(tb testing.TB, claims ...Claim) string {
	tb.Helper()
	token, err := FormatToken(claims)
	if err != nil {
		tb.Fatal(err)
	}
	return token
}

func TestATokenParsesToItsClaims(t *testing.T) {
	if got, err := ParseToken(mustFormatToken(t, sampleClaims...)); err != nil || !slices.Equal(got, sampleClaims) {
		t.Errorf("got %+v, %v; want %+v", got, err, sampleClaims)
	}
}

func TestADamagedTokenIsInvalid(t *testing.T) {
	token := mustFormatToken(t, sampleClaims...)
	for i := range len(token) {
		changed := []byte(token)
		changed[i] ^= 1
		for _, bad := range []string{token[:i], token[:i] + token[i+1:], string(changed), token[:i] + "\n" + token[i:]} {
			if claims, err := ParseToken(bad); !errors.Is(err, errs.ErrInvalid) || claims != nil {
				t.Errorf("ParseToken(%q) = %+v, %v; want ErrInvalid", bad, claims, err)
			}
		}
	}
}

func TestATokenIsAtMost8KiB(t *testing.T) {
	claim := sampleClaims[0]
	claim.Owner = strings.Repeat("o", 6000)
	var longest string
	for {
		token, err := FormatToken([]Claim{claim})
		if errors.Is(err, errs.ErrInvalid) {
			break
		}
		longest, claim.Owner = token, claim.Owner+"o"
	}
	if _, err := ParseToken(longest); err != nil || len(longest) < 8191 || len(longest) > 8192 {
		t.Errorf("the longest token has %d bytes, and parses with %v", len(longest), err)
	}
	if _, err := ParseToken(withChecksum(slices.Concat(claimsOf(t, longest), claimsOf(t, longest)))); !errors.Is(err, errs.ErrInvalid) {
		t.Errorf("a longer one parses with %v, want ErrInvalid", err)
	}
}

// withChecksum makes a token of any bytes, so that the fuzzer gets past the checksum.
func withChecksum(data []byte) string {
	data = binary.BigEndian.AppendUint32(slices.Clip(data), crc32.ChecksumIEEE(data))
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(data)
}

// claimsOf is the inverse of withChecksum.
func claimsOf(tb testing.TB, token string) []byte {
	data, err := base64.RawURLEncoding.DecodeString(token[len(tokenPrefix):])
	if err != nil {
		tb.Fatal(err)
	}
	return data[:len(data)-crc32.Size]
}

// makerSyntax is what the script can take as one word, and split into its three parts.
var makerSyntax = regexp.MustCompile(`^[!-+\--~]+,\d+,\d+$`)

func FuzzParseToken(f *testing.F) {
	token := mustFormatToken(f, sampleClaims...)
	f.Add([]byte(token))
	f.Add(claimsOf(f, token))
	for _, seed := range []string{
		"", "r1.", "15 short.of.sixteen2 1 x1 o0 ", "9223372036854775807 ",
		"16 0123456789abcdef1 1 x1 o0 ",     // a stand-in's fence
		"16 0123456789abcdef2 3 x y1 o0 ",   // two words
		"16 0123456789abcdef2 3 x,21 o0 ",   // a comma
		"16 0123456789abcdef2 0 1 o0 ",      // no id
		"16 0123456789abcdef2 1 x0 0 ",      // no owner
		"16 0123456789abcdef2 1 x1 o-1 ",    // a depth below 0
		"16 0123456789abcdef+2 01 x1 o0",    // numbers in another spelling
		"16 0123456789abcdef2 1 x1 o0 junk", // more after the last claim
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, token := range []string{string(data), withChecksum(data)} {
			claims, err := ParseToken(token)
			if err != nil {
				if !errors.Is(err, errs.ErrInvalid) || claims != nil {
					t.Fatalf("got %+v, %v; want only ErrInvalid", claims, err)
				}
				continue
			}
			if again := mustFormatToken(t, claims...); again != token || len(claims) == 0 {
				t.Fatalf("%q parses to %+v, which is %q", token, claims, again)
			}
			for _, c := range claims {
				depth := Terms{Maker: c.Maker()}.Depth()
				if !makerSyntax.MatchString(c.Maker()) || c.Fence <= StandInFence || c.Owner == "" || depth != c.Depth+1 {
					t.Fatalf("%+v was accepted, and is %q to the script", c, c.Maker())
				}
			}
		}
	})
}
