// Command worker takes locks as its standard input tells it to. The tests build it inside a release.
package main

import "github.com/reentrant/reentrant/compat/worker"

func main() { worker.Main() }
