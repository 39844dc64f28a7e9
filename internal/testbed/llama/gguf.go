package llama

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"
)

// The model's shape: one layer, and just wide enough for llama.cpp's kernels.
const (
	width, feedForward, heads = 32, 64, 2
	contextLength             = 8192
)

// words are all that the model says. Its prompts are spelled in single bytes, which is the most tokens that a text can be.
var words = strings.Fields("one two red sun map cat dog sea sky fox owl oak elm ink jam key log net pen rug")

// GGUF's types of metadata, and of token.
const (
	typeUint32, typeInt32, typeFloat32, typeString, typeArray uint32 = 4, 5, 6, 8, 9

	normalToken, unknownToken, controlToken, byteToken int32 = 1, 2, 3, 6
)

// section is a part of a GGUF file, and counts its entries.
type section struct {
	bytes.Buffer
	entries uint64
}

func (s *section) put(values ...any) {
	for _, value := range values {
		if text, isText := value.(string); isText {
			s.put(uint64(len(text)), []byte(text))
		} else {
			_ = binary.Write(s, binary.LittleEndian, value) // each is of a fixed size
		}
	}
}

func (s *section) add(name string, values ...any) {
	s.entries++
	s.put(name)
	s.put(values...)
}

func vocabulary() (tokens []any, kinds []int32) {
	tokens = []any{"<unk>", "<s>", "</s>"}
	kinds = []int32{unknownToken, controlToken, controlToken}
	for b := range 256 {
		tokens = append(tokens, fmt.Sprintf("<0x%02X>", b))
		kinds = append(kinds, byteToken)
	}
	for _, word := range append([]string{""}, words...) {
		tokens = append(tokens, "▁"+word) // which is how the tokenizer writes a space
		kinds = append(kinds, normalToken)
	}
	return tokens, kinds
}

func metadata(tokens []any, kinds []int32) *section {
	s := new(section)
	s.add("general.architecture", typeString, "llama")
	s.add("llama.context_length", typeUint32, uint32(contextLength))
	s.add("llama.embedding_length", typeUint32, uint32(width))
	s.add("llama.feed_forward_length", typeUint32, uint32(feedForward))
	s.add("llama.block_count", typeUint32, uint32(1))
	s.add("llama.attention.head_count", typeUint32, uint32(heads))
	s.add("llama.attention.layer_norm_rms_epsilon", typeFloat32, float32(1e-5))
	s.add("tokenizer.ggml.model", typeString, "llama")
	s.add("tokenizer.ggml.token_type", typeArray, typeInt32, uint64(len(kinds)), kinds)
	s.add("tokenizer.ggml.tokens", typeArray, typeString, uint64(len(tokens)))
	s.put(tokens...)
	return s
}

// modelFile returns a Llama with random weights, as GGUF. At temperature 0 it says one of the words after another, and never ends.
func modelFile() []byte {
	tokens, kinds := vocabulary()
	size := uint64(len(tokens))
	random := rand.New(rand.NewPCG(1, 2))
	var tensors, data section
	for _, tensor := range []struct {
		name          string
		columns, rows uint64
	}{
		{"token_embd", width, size}, {"output_norm", width, 1}, {"output", width, size},
		{"blk.0.attn_norm", width, 1}, {"blk.0.attn_q", width, width}, {"blk.0.attn_k", width, width},
		{"blk.0.attn_v", width, width}, {"blk.0.attn_output", width, width}, {"blk.0.ffn_norm", width, 1},
		{"blk.0.ffn_gate", width, feedForward}, {"blk.0.ffn_up", width, feedForward}, {"blk.0.ffn_down", feedForward, width},
	} {
		weights := make([]float32, tensor.columns*tensor.rows)
		for i := range weights {
			weights[i] = float32(random.NormFloat64())
		}
		if tensor.name == "output" { // so that some word always scores above every other token
			clear(weights[:len(weights)-len(words)*width])
		}
		const dimensions, float32Tensor = uint32(2), uint32(0)
		tensors.add(tensor.name+".weight", dimensions, tensor.columns, tensor.rows, float32Tensor, uint64(data.Len()))
		data.put(weights)
	}

	const version, alignment = uint32(3), 32
	var file section
	settings := metadata(tokens, kinds)
	file.put([]byte("GGUF"), version, tensors.entries, settings.entries, settings.Bytes(), tensors.Bytes())
	file.put(make([]byte, (alignment-file.Len()%alignment)%alignment), data.Bytes())
	return file.Bytes()
}
