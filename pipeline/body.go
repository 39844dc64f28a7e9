package pipeline

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/caddyagentcommerce/caddy-agent-commerce/internal/memory"
)

const (
	// maxRoomWait bounds a body's wait for room.
	maxRoomWait = 30 * time.Second
	// A body must arrive in uploadSteps equal parts, or in parts of minUploadStep if those are
	// larger, with at most uploadPause for each. A slower one would keep its room from others.
	uploadSteps   = 32
	minUploadStep = 16 << 10
	uploadPause   = 10 * time.Second
)

// BodyGuard is a guest that may refuse a large body before it is read.
type BodyGuard interface {
	// AdmitBody is told whether the request's headers carry some payment credential.
	AdmitBody(caller *Caller, paying bool) *Problem
}

// ReadBody reads the request's body, for any adapter. A body over the limit is refused without being
// read, if its length was declared. Any but a tiny one needs room in the memory budget, first to
// be read and then to be parsed, and keeps that room until the endpoint returns.
func (c *Caller) ReadBody(w http.ResponseWriter, limit int64) ([]byte, *Problem) {
	r := c.HTTP
	if r.ContentLength == 0 || r.Body == nil {
		return nil, nil
	}
	if r.ContentLength > limit {
		return nil, bodyTooLarge(limit)
	}
	upload := c.newUpload(w, http.MaxBytesReader(w, r.Body, limit), limit)
	var body bytes.Buffer
	if r.ContentLength > 0 && upload.makeRoom(r.ContentLength) == nil {
		body.Grow(int(r.ContentLength) + bytes.MinRead)
	}
	_, err := body.ReadFrom(upload)
	upload.end(int64(body.Cap()))

	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case upload.problem != nil:
		return nil, upload.problem
	case tooLarge:
		return nil, bodyTooLarge(limit)
	case err != nil:
		return nil, NewProblem(InputInvalid, "The body broke off before its end.")
	}
	if problem := c.makeRoomToParse(body.Bytes()); problem != nil {
		return nil, problem
	}
	return body.Bytes(), nil
}

func bodyTooLarge(limit int64) *Problem {
	return NewProblem(InputTooLarge, "The body is over the limit of %d bytes.", limit)
}

// upload reads a body into memory that it first takes room for, and drops one that trickles.
type upload struct {
	caller *Caller
	body   io.Reader
	// most is the length that the body can come to.
	most int64

	room *memory.Room
	// read counts the bytes so far, and allowed those that there is room for.
	read, allowed int64
	// due is the count by which the watchdog is next put off.
	due      int64
	watchdog *watchdog
	problem  *Problem
}

func (c *Caller) newUpload(w http.ResponseWriter, body io.Reader, limit int64) *upload {
	u := &upload{caller: c, body: body, most: limit, allowed: memory.Negligible}
	if declared := c.HTTP.ContentLength; declared > 0 {
		u.most = declared
	}
	u.watchdog = newWatchdog(func() bool {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now()) // otherwise the next piece ends it
		return true
	})
	return u
}

func (u *upload) Read(into []byte) (int, error) {
	if problem := u.makeRoom(u.read); problem != nil {
		return 0, problem
	}
	if u.read >= u.due {
		u.due = u.read + max(u.allowed/uploadSteps, minUploadStep)
		u.watchdog.set(uploadPause)
	}
	// One byte more than is allowed shows whether the body goes on.
	n, err := u.body.Read(into[:min(int64(len(into)), u.allowed-u.read+1)])
	u.read += int64(n)
	if u.watchdog.fired() {
		u.problem = NewProblem(InputInvalid, "The body came too slowly.")
		u.problem.Status = http.StatusRequestTimeout
		return n, u.problem
	}
	return n, err
}

// makeRoom waits for room for at least size bytes. A body of unknown length
// gets the room of a small one first, and then that of the largest that it could be.
func (u *upload) makeRoom(size int64) *Problem {
	if u.problem != nil || size <= u.allowed {
		return u.problem
	}
	u.watchdog.stop()
	u.due = 0
	wanted := u.most
	switch {
	case size > u.most: // a Screen has a higher limit of its own
		wanted = 2 * size
	case u.caller.HTTP.ContentLength < 0 && size <= memory.Small:
		wanted = min(u.most, memory.Small)
	}
	if u.problem = u.caller.admitBody(); u.problem != nil {
		return u.problem
	}
	room, problem := u.caller.takeRoom(memory.Body, wanted, wanted > memory.Small)
	u.room.Release()
	u.room, u.allowed, u.problem = room, wanted, problem
	return problem
}

// end stops the watchdog, and keeps room for so many bytes.
func (u *upload) end(kept int64) {
	u.watchdog.stop()
	u.room.Shrink(kept)
	u.room.Arrived()
}

func (c *Caller) admitBody() *Problem {
	if c.site == nil {
		return nil
	}
	for _, guard := range c.site.bodyGuards {
		if problem := guard.AdmitBody(c, c.claimsToPay()); problem != nil {
			return problem
		}
	}
	return nil
}

// claimsToPay reports whether the request's headers carry a payment credential, which may yet prove false.
func (c *Caller) claimsToPay() bool {
	sent := c.HTTP.Header
	for _, name := range c.site.secretHeaders {
		if sent[name] != nil {
			return true
		}
	}
	scrubbed := c.site.Scrub(sent)
	return slices.ContainsFunc(SharedHeaders, func(name string) bool { return len(scrubbed[name]) < len(sent[name]) })
}

// takeRoom waits for room that the request keeps until it ends. A Caller has no budget until Begin.
func (c *Caller) takeRoom(use memory.Use, bytes int64, large bool) (*memory.Room, *Problem) {
	if c.site == nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(c.HTTP.Context(), maxRoomWait)
	defer cancel()
	need := memory.Need{Use: use, Bytes: bytes, Large: large, Paying: c.claimsToPay(), Client: c.Client()}
	room, err := c.site.config.Memory.Take(ctx, need)
	if err != nil {
		return nil, noRoom()
	}
	c.rooms = append(c.rooms, room)
	return room, nil
}

// What parsing takes, in bytes, for each value and for each object.
const valueCost, objectCost = 100, 400

// makeRoomToParse takes room for the most that the body could become. Its
// punctuation bounds the number of its values, whatever its type.
func (c *Caller) makeRoomToParse(body []byte) *Problem {
	if len(body) <= memory.Negligible {
		return nil
	}
	count := func(char byte) int64 { return int64(bytes.Count(body, []byte{char})) }
	cost := int64(len(body)) + valueCost*(count(',')+count('&')+count('[')) + objectCost*count('{')
	var problem *Problem
	c.parsed, problem = c.takeRoom(memory.Parsed, cost, len(body) > memory.Small)
	return problem
}

// checked gives back the room that a parsed input has turned out not to need. Its text
// is counted twice, since it may have been encoded again for the backend.
func (c *Caller) checked(input *Input) {
	if c == nil || c.parsed == nil {
		return
	}
	copies := int64(2)
	if input.Verbatim != nil {
		copies = 1
	}
	c.parsed.Shrink(sizeOf(input.Fields, copies))
}

// sizeOf estimates the memory that a parsed value takes, with so many copies of its text.
func sizeOf(value any, copies int64) int64 {
	size := int64(valueCost)
	switch value := value.(type) {
	case string:
		size += copies * int64(len(value))
	case []any:
		for _, item := range value {
			size += sizeOf(item, copies)
		}
	case map[string]any:
		size += objectCost
		for name, member := range value {
			size += copies*int64(len(name)) + sizeOf(member, copies)
		}
	}
	return size
}
