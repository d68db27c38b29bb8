//go:build !linux

package redistest

import "os/exec"

// DieWithParent does nothing: only Linux can tie a process to its parent.
func DieWithParent(*exec.Cmd) {}
