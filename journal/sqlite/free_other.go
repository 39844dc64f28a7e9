//go:build !linux && !darwin && !freebsd && !windows

package sqlite

// freeSpace cannot tell on this system, where the journal learns of a full disk from a failed write.
func freeSpace(string) int64 { return unmeasured }
