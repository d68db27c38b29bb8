//go:build !linux

package main

// actAsGuard reports whether this process is a guard. Only Linux has them.
func actAsGuard() bool { return false }
