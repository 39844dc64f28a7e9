//go:build !linux

package delivery

import "errors"

// socket tells nothing here: only Linux's counts of acknowledged bytes are read.
type socket uintptr

func (socket) duplicate() (socket, error)  { return 0, errors.ErrUnsupported }
func (socket) state() (socketState, error) { return socketState{}, errors.ErrUnsupported }
func (socket) closeWrite()                 {}
func (socket) close()                      {}
