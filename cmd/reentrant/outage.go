package main

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const outagePoll = 200 * time.Millisecond

// throughOutage calls try with what is left of wait, again and again while Redis is not up. The library
// rides out an outage only for a waiter that is already in line.
func throughOutage(ctx context.Context, wait time.Duration, try func(left time.Duration) error) error {
	giveUpAt := time.Now().Add(wait)
	var err error
	for left := wait; ; {
		next := try(left)
		if next == nil || !isOutage(next) {
			return next
		}
		// The last attempt may have too little time to find out what the earlier ones did.
		if err == nil || !errors.Is(next, os.ErrDeadlineExceeded) {
			err = next
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(min(outagePoll, time.Until(giveUpAt))):
		}
		if left = time.Until(giveUpAt); left <= 0 {
			return err
		}
	}
}

// isOutage tells a server that may yet come up from one that refuses us, as for a wrong password.
func isOutage(err error) bool {
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		return false // it may come inside a timeout, because go-redis keeps dialling
	}
	var op *net.OpError
	if errors.As(err, &op) {
		return op.Op != "remote error" // that is a TLS alert
	}
	network := errors.As(err, new(net.Error))
	return network || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		redis.IsClusterDownError(err) || redis.IsMasterDownError(err) || redis.IsMaxClientsError(err) ||
		strings.Contains(err.Error(), "the cluster has no primary") // the library has no sentinel for it
}
