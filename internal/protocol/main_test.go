package protocol

import (
	"flag"
	"log"
	"testing"
)

// TestMain makes property tests repeatable. The command line is parsed later, so -rapid.seed overrides
// this, and -rapid.seed=0 -rapid.checks=10000 explores.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.steps": "50", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			log.Fatal(err)
		}
	}
	m.Run()
}
