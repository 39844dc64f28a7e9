package sqlite

import "golang.org/x/sys/windows"

// freeSpace returns the bytes that this user can still write to a directory's disk.
func freeSpace(directory string) int64 {
	name, err := windows.UTF16PtrFromString(directory)
	if err != nil {
		return unmeasured
	}
	var free uint64
	if err := windows.GetDiskFreeSpaceEx(name, &free, nil, nil); err != nil {
		return unmeasured
	}
	return int64(min(free, unmeasured))
}
