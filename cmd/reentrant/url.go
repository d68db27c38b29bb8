package main

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/protocol"
)

// An endpoint is a parsed URL.
type endpoint struct {
	identity  string // the addresses and the database, without credentials or tuning
	newClient func(protocol.Prefix) redis.UniversalClient
}

// parseURL returns errors that are free of passwords. Those of net/url and go-redis are not: they
// quote the URL or a piece of it, and a password with a "/" or "?" in it spills into any piece.
func parseURL(raw string) (endpoint, error) {
	// A URL from a file ends in a newline, and go-redis does not know Valkey's schemes.
	raw = valkeyPattern.ReplaceAllString(strings.TrimSpace(raw), "redis$1")
	target, err := parseEndpoint(raw)
	if err == nil {
		return target, nil
	}
	if public, ok := withoutCredentials(raw); ok {
		if _, err := parseEndpoint(public); err != nil {
			return endpoint{}, fmt.Errorf("bad Redis URL: %w; the usual form is redis://HOST:PORT", err)
		}
	}
	return endpoint{}, errors.New("bad Redis URL: the fault is in or after a password, so it is not shown; " +
		"special characters must be percent-encoded")
}

func parseEndpoint(raw string) (endpoint, error) {
	u, err := url.Parse(raw)
	switch {
	case err != nil:
		return endpoint{}, err
	case u.Opaque != "" || u.Scheme == "":
		return endpoint{}, errors.New("it must begin with redis://, rediss://, valkey://, valkeys:// or unix://")
	case u.Fragment != "":
		return endpoint{}, errors.New(`it has a "#", which hides the rest`)
	case u.Query().Has("master_name"):
		return parseSentinel(raw)
	case u.Query().Has("addr"):
		return parseCluster(raw)
	}
	return parseSingle(raw)
}

func parseSingle(raw string) (endpoint, error) {
	opts, err := redis.ParseURL(raw)
	if err != nil {
		return endpoint{}, err
	}
	return endpoint{
		identity: fmt.Sprintf("single %q %d", opts.Addr, opts.DB),
		newClient: func(prefix protocol.Prefix) redis.UniversalClient {
			opts.OnConnect = refuseClusterNode(prefix)
			return redis.NewClient(opts)
		},
	}, nil
}

func parseSentinel(raw string) (endpoint, error) {
	opts, err := redis.ParseFailoverURL(raw)
	if err != nil {
		return endpoint{}, err
	}
	if opts.ReplicaOnly || opts.RouteByLatency || opts.RouteRandomly {
		return endpoint{}, errors.New("locks are on the primary, so replica_only, route_by_latency and route_randomly cannot be used")
	}
	return endpoint{
		identity:  fmt.Sprintf("sentinel %q %q %d", slices.Sorted(slices.Values(opts.SentinelAddrs)), opts.MasterName, opts.DB),
		newClient: func(protocol.Prefix) redis.UniversalClient { return redis.NewFailoverClient(opts) },
	}, nil
}

func parseCluster(raw string) (endpoint, error) {
	opts, err := redis.ParseClusterURL(raw)
	if err != nil {
		return endpoint{}, err
	}
	return endpoint{
		identity:  fmt.Sprintf("cluster %q", slices.Sorted(slices.Values(opts.Addrs))),
		newClient: func(protocol.Prefix) redis.UniversalClient { return redis.NewClusterClient(opts) },
	}, nil
}

var (
	schemePattern   = regexp.MustCompile(`^\w+://`)
	valkeyPattern   = regexp.MustCompile(`(?i)^valkey(s?://)`)
	userinfoPattern = regexp.MustCompile(`(?s)://.*@`)
	passwordPattern = regexp.MustCompile(`(?s)password=.*`)
)

// withoutCredentials keeps a URL's scheme, and what lies between its last "@" and a password
// parameter. It fails if those two overlap.
func withoutCredentials(raw string) (_ string, ok bool) {
	public, rest, _ := strings.Cut(raw, "password=")
	if at := strings.LastIndex(public, "@"); at >= 0 {
		public = schemePattern.FindString(public) + public[at+1:]
	}
	return public, !strings.Contains(rest, "@")
}

// hidePasswords is for a message that may quote a URL which was given in the wrong place.
func hidePasswords(message string) string {
	return userinfoPattern.ReplaceAllString(passwordPattern.ReplaceAllString(message, "password=***"), "://***@")
}
