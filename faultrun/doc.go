// Package faultrun has only tests. They run client processes against Sentinel and Cluster while a
// seeded schedule injects faults, and check the history. docs/fault-run.md has the commands.
package faultrun
