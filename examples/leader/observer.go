package main

import (
	"context"

	"github.com/reentrant/reentrant"
)

// observe reports the leader's address whenever the leader changes, until ctx ends. The address is
// empty while there is no leader.
func observe(ctx context.Context, locks *reentrant.Client, report func(address string)) error {
	for state, err := range locks.Watch(ctx, "leader") {
		switch {
		case err != nil:
			return err
		case len(state.Holders) == 0:
			report("")
		default:
			report(state.Holders[0].Label)
		}
	}
	return nil
}
