package reentrant_test

import "testing"

// These promises hold only for a process whose goroutines get a core in time, as when a holder must hear an
// alarm within 200 ms. So their tests run beside each other, before the crowd of parallel tests.
func TestInACalmProcess(t *testing.T) {
	t.Run("AHolderHearsOfARemovalFirst", testAHolderHearsOfARemovalFirst)
	t.Run("AHolderHearsOfAFlushFirstWhileAReplicaIsSilent", testAHolderHearsOfAFlushFirstWhileAReplicaIsSilent)
	t.Run("ForceUnlockWaitsForAnOwnerThatReenteredMeanwhile", testForceUnlockWaitsForAnOwnerThatReenteredMeanwhile)
	t.Run("AHolderHearsFirstWhenTheLedgerIsEvictedToo", testAHolderHearsFirstWhenTheLedgerIsEvictedToo)
	t.Run("AWaitThatMeetsItsDeadlineAsksForTheHolderButDoesNotDependOnIt", testAWaitThatMeetsItsDeadlineAsksForTheHolderButDoesNotDependOnIt)
}
