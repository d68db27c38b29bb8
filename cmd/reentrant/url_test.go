package main

import (
	"strings"
	"testing"
)

func TestTheURLChoosesTheTopology(t *testing.T) {
	for url, want := range map[string]string{ //nolint:gosec // made-up passwords
		"redis://me:secret@a/2?dial_timeout=1s":  `single "a:6379" 2`,
		"valkey://a/2":                           `single "a:6379" 2`,
		"VALKEYS://b:1?addr=a:1":                 `cluster ["a:1" "b:1"]`,
		"redis://a:1/3\r\n":                      `single "a:1" 3`,
		"rediss://a:1":                           `single "a:1" 0`,
		"unix:///run/redis.sock?db=3":            `single "/run/redis.sock" 3`,
		"redis://b:1?addr=a:1":                   `cluster ["a:1" "b:1"]`,
		"redis://b:1/4?addr=a:1&master_name=top": `sentinel ["a:1" "b:1"] "top" 4`,
	} {
		target, err := parseURL(url)
		must(t, err)
		equal(t, url, target.identity, want)
	}
}

func TestABadURLNamesItsFaultButNoPassword(t *testing.T) {
	const hidden = "percent-encoded"
	for url, want := range map[string]string{ //nolint:gosec // made-up passwords
		"a:6379":                                       "must begin with redis://",
		"me:SECRET@a":                                  "must begin with redis://",
		"valkey://me:SECRET@a/one\n":                   "invalid database number",
		"http://me:SECRET@a":                           "invalid URL scheme: http",
		"redis://me:SECRET@a:port":                     "invalid port",
		"redis://me:SECRET@a/one":                      "invalid database number",
		"redis://me:SECRET@a?speed=1":                  "unexpected option: speed",
		"redis://me:SECRET@a?addr=b":                   "unable to parse addr",
		"redis://me:SECRET%zz@a":                       hidden,
		"redis://me:SECRET/x@a":                        hidden,
		"redis://me:1/SECRET@a":                        hidden,
		"redis://me:1?SECRET@a":                        hidden,
		"redis://me:1#SECRET@a":                        hidden,
		"redis://me:x@y/SECRET@a":                      hidden,
		"redis://me:SECRET/password=@a":                hidden,
		"redis://a?master_name=m&password=x&SECRET":    hidden,
		"redis://a:port?master_name=m&password=SECRET": "invalid port",
		"redis://a?master_name=m&route_randomly=true":  "locks are on the primary",
		"redis://a?master_name=m&replica_only=true":    "locks are on the primary",
	} {
		_, err := parseURL(url)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: got %v, want %q and no password", url, err, want)
		}
	}
}

func TestHidePasswords(t *testing.T) {
	for message, want := range map[string]string{
		"unexpected redis://me:a@b/c@host":           "unexpected redis://***@host",
		"unexpected redis://host?password=a&b":       "unexpected redis://host?password=***",
		"unexpected redis://u:a@host?password=b@c":   "unexpected redis://***@host?password=***",
		"unexpected redis://host, did you mean list": "unexpected redis://host, did you mean list",
	} {
		equal(t, message, hidePasswords(message), want)
	}
}
