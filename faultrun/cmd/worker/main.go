//go:build linux

// Command worker is a client process of the fault run, which builds and starts it.
package main

import (
	"log"
	"os"

	"github.com/reentrant/reentrant/faultrun/worker"
)

func main() {
	if err := worker.Run(os.Stdin, os.Stdout); err != nil {
		log.Fatal(err)
	}
}
