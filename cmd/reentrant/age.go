package main

import (
	"context"
	"time"
)

// now returns the server's time, so that this host's clock does not skew an age. If the server will
// not tell it, this host's has to do.
func (s *server) now(ctx context.Context) time.Time {
	ctx, cancel := context.WithTimeout(ctx, longestLook)
	defer cancel()
	if now, err := s.rdb.Time(ctx).Result(); err == nil {
		return now
	}
	return time.Now()
}

// age is never negative, though the nodes of a Cluster may disagree on the time.
func age(since, now time.Time) time.Duration { return max(0, now.Sub(since)) }
