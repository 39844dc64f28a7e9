package mcp

import (
	stdjson "encoding/json"
	"slices"
	"strings"
	"testing"
)

// FuzzRestate checks that a lenient server reads a restated message as the gate did, and finds no proof in it.
func FuzzRestate(f *testing.F) {
	f.Add(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":{"n":1e400},"_meta":{"x402/payment":"p"}}}`)
	f.Add(`{"jsonrpc":"2.0","id":"x","method":"ping","METHOD":"tools/call","params":null}`)
	f.Add(`{"jsonrpc":"2.0","id":1,"result":{},"params":{"name":"a"}}`)
	f.Add("\uFEFF{\"jsonrpc\":\"2.0\",\"method\":\"notifications/x\",\"params\":{\"_meta\":{\"\xff\":1}}}")
	f.Fuzz(func(t *testing.T, body string) {
		m, refused := parseMessage([]byte(body))
		if string(m.body) != strings.TrimPrefix(body, byteOrderMark) {
			t.Fatalf("parsing changed the body to %s", m.body)
		}
		if refused != nil {
			return
		}
		var read struct { // encoding/json ignores letter case, and takes the last of repeated keys
			Method string
			Params struct {
				Name raw
				Meta object `json:"_meta"`
			}
		}
		restated := new(Gate).restate(m, m.id, true)
		if err := stdjson.Unmarshal(restated, &read); err != nil {
			t.Fatalf("%s: %v", restated, err)
		}
		tool := object{"name": read.Params.Name}.text("name")
		if read.Method != m.method || m.method == methodCall && tool != m.tool || read.Params.Meta["x402/payment"] != nil {
			t.Fatalf("the gate read %q %q, and sent %s", m.method, m.tool, restated)
		}
	})
}

func readEvents(pieces ...string) (events []string) {
	reader := eventReader{handle: func(data []byte) { events = append(events, string(data)) }}
	for _, piece := range pieces {
		reader.read([]byte(piece))
	}
	return events
}

const sampleStream = "\uFEFFdata: a\r\ndata:b\r\n\r\n: note\nid: 1\n\nevent: message\rdata:  c\r\rdata: unfinished\n"

func TestEventsAreRead(t *testing.T) {
	if got := readEvents(sampleStream); !slices.Equal(got, []string{"a\nb", " c"}) {
		t.Errorf("got %q", got)
	}
}

// FuzzEvents checks that it does not matter where a stream is cut.
func FuzzEvents(f *testing.F) {
	f.Add(sampleStream)
	f.Fuzz(func(t *testing.T, stream string) {
		var pieces []string
		for i := range len(stream) {
			pieces = append(pieces, stream[i:i+1])
		}
		if whole, cut := readEvents(stream), readEvents(pieces...); !slices.Equal(whole, cut) {
			t.Errorf("whole, it gives %q; cut, %q", whole, cut)
		}
	})
}

func TestScreenRefusesWhatItCannotRead(t *testing.T) {
	for body, want := range map[string]bool{
		`{"a":1}`: false, `{"a":"0123456789"}`: true, strings.Repeat(" ", 20): true, strings.Repeat("file", 20): false,
	} {
		if got := mayCall(strings.NewReader(body), 16); got != want {
			t.Errorf("%q: got %t", body, got)
		}
	}
}

func TestToolNamesGetDistinctIDs(t *testing.T) {
	ids := map[string]bool{}
	for _, name := range []string{"a_b", "a b", "a/b", "1st", "ü", strings.Repeat("x", 100), strings.Repeat("x", 101)} {
		id := capabilityID(name)
		if ids[id] || len(id) > 64 || notInID.MatchString(id) {
			t.Errorf("%q has the id %q", name, id)
		}
		ids[id] = true
	}
}
