//go:build linux

package faultrun

import (
	"time"

	"github.com/reentrant/reentrant/faultrun/worker"
)

const (
	// serviceRush is enough operations for a process to come to each of its names.
	serviceRush = 100
	// serviceRushInterval bounds the load while some lane waits for a long time to be served.
	serviceRushInterval = time.Second
)

// rush has each contender make n operations with no pause.
func (r *run) rush(n int) {
	for _, c := range r.running() {
		if c != r.witness {
			c.order(worker.Order{Verb: worker.Rush, Operations: n})
		}
	}
}

// rushToQuota makes half of the operations that are due, and so leaves some for each later stage of a fault.
func (r *run) rushToQuota() { r.rush(max(serviceRush, (r.quota-r.log.Operations())/victims/2)) }

// awaitQuota takes as long as the machine needs, provided that the count keeps rising.
func (r *run) awaitQuota() {
	for done := r.log.Operations(); done < r.quota; done = r.log.Operations() {
		r.rushToQuota()
		r.await("operations go on", func() bool { return r.log.Operations() > done })
	}
}
