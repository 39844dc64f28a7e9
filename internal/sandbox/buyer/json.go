package buyer

import (
	"encoding/json"
	"strconv"
	"strings"
)

// JSON is a document whose parts are named by paths such as "accepts.0.amount".
type JSON []byte

// At returns the part at a path, or nil if there is none.
func (j JSON) At(path string) JSON {
	for step := range strings.SplitSeq(path, ".") {
		j = j.Member(step)
	}
	return j
}

// Member returns an object's member or an array's element. The name may hold dots.
func (j JSON) Member(name string) JSON {
	var object map[string]JSON
	if json.Unmarshal(j, &object) == nil {
		return object[name]
	}
	var array []JSON
	if i, err := strconv.Atoi(name); err == nil && json.Unmarshal(j, &array) == nil && i >= 0 && i < len(array) {
		return array[i]
	}
	return nil
}

// Get returns the string at a path, the JSON of any other value, or "" if there is none.
func (j JSON) Get(path string) string {
	part := j.At(path)
	var text string
	if json.Unmarshal(part, &text) == nil {
		return text
	}
	return string(part)
}

// Set returns a copy with a value at a path of objects. Nil removes the member.
func (j JSON) Set(path string, value any) JSON {
	name, rest, nested := strings.Cut(path, ".")
	var object map[string]JSON
	if json.Unmarshal(j, &object) != nil || object == nil {
		object = map[string]JSON{}
	}
	switch {
	case nested:
		object[name] = object[name].Set(rest, value)
	case value == nil:
		delete(object, name)
	default:
		object[name] = toJSON(value)
	}
	return toJSON(object)
}

// MarshalJSON embeds the document as it is.
func (j JSON) MarshalJSON() ([]byte, error) { return json.RawMessage(j).MarshalJSON() }

// UnmarshalJSON keeps a copy of the document.
func (j *JSON) UnmarshalJSON(data []byte) error { return (*json.RawMessage)(j).UnmarshalJSON(data) }

func (j JSON) String() string { return string(j) }

func toJSON(value any) JSON {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return encoded
}
