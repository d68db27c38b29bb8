// Package interop tests that reentrant and other lock libraries exclude each other on one key.
// It has only tests, and is a module of its own so that those libraries stay out of users' go.sum.
//
// The tests need redis-server, and for Jedis and Redisson a JDK and Maven. A missing tool skips the
// tests that need it, or fails them under CI=true.
package interop
