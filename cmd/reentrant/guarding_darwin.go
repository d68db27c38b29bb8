package main

import "os/exec"

// A guard does nothing: macOS does not show which orphans are the job's.
type guard struct{}

func startGuard(*exec.Cmd, tenure) (*guard, error) { return &guard{}, nil }

func (*guard) is(int) bool     { return false }
func (*guard) steppedIn() bool { return false }
func (*guard) dismiss()        {}
