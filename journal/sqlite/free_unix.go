//go:build linux || darwin || freebsd

package sqlite

import "golang.org/x/sys/unix"

// freeSpace returns the bytes that an ordinary user can still write to a directory's disk.
func freeSpace(directory string) int64 {
	var disk unix.Statfs_t
	if err := unix.Statfs(directory, &disk); err != nil || disk.Blocks == 0 {
		return unmeasured
	}
	// The fields' types differ from one system to another.
	return int64(min(float64(disk.Bavail)*float64(disk.Bsize), unmeasured))
}
