// Package compat has only tests. They check two promises against each released commit:
//
//   - A program that follows a release's docs keeps working: its examples pass against the working tree.
//   - What a release stored in Redis is read by later ones: processes of both versions share locks.
//
// The tests need redis-server, tar, and a git clone with its history. To cover a new release, add its
// commit to releases in release_test.go.
package compat
