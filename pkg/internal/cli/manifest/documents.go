package manifest

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/sets"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	sigsyaml "sigs.k8s.io/yaml"
)

// The limits bound memory and time. docs/commands.md states them.
const (
	mebibyte = 1 << 20
	maxInput = 16 * mebibyte
	// maxDocument is also the most that the API server takes in one request.
	maxDocument  = 3 * mebibyte
	maxDocuments = 10_000
	maxValues    = 1_000_000
	maxDepth     = 100
)

var (
	errInput     = fmt.Errorf("the input is over the limit of %d MiB; pass only the NodePools", maxInput/mebibyte)
	errDocument  = fmt.Errorf("a document is over the limit of %d MiB", maxDocument/mebibyte)
	errDocuments = fmt.Errorf("the input is over the limit of %d documents; pass only the NodePools", maxDocuments)
	errAliases   = fmt.Errorf("with its aliases expanded, the input is over the limit of %d MiB", maxInput/mebibyte)
	errValues    = fmt.Errorf("the input is over the limit of %d values; pass only the NodePools", maxValues)
	errDepth     = fmt.Errorf("a document is nested deeper than the limit of %d levels", maxDepth)
)

// splitter cuts sources into JSON documents, and counts all of them against the limits.
type splitter struct {
	note                              func(string)
	read, expanded, documents, values int
}

// split reads as kubectl does: JSON values for as long as the source has those, and then YAML documents.
func (s *splitter) split(source string, each func(document []byte) error) error {
	data, err := load(source, maxInput-s.read+1)
	if err != nil {
		return err
	}
	if s.read += len(data); s.read > maxInput {
		return errInput
	}
	offset := int64(0)
	for decoder := json.NewDecoder(bytes.NewReader(data)); utilyaml.IsJSONBuffer(data[offset:]); offset = decoder.InputOffset() {
		var document json.RawMessage
		if decoder.Decode(&document) != nil {
			break
		}
		if err := s.checkJSON(document); err != nil {
			return err
		}
		if err := each(document); err != nil {
			return err
		}
	}
	if len(bytes.TrimSpace(data[offset:])) == 0 {
		return nil
	}
	return s.splitYAML(source, data[offset:], each)
}

func (s *splitter) splitYAML(source string, data []byte, each func(document []byte) error) error {
	for reader := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(data))); ; {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := s.checkYAML(source, document); err != nil {
			return err
		}
		if document, err = sigsyaml.YAMLToJSON(document); err != nil {
			return err
		}
		if err := each(document); err != nil {
			return err
		}
	}
}

// count takes in one more document.
func (s *splitter) count(document []byte) error {
	if len(document) > maxDocument {
		return errDocument
	}
	if s.documents++; s.documents > maxDocuments {
		return errDocuments
	}
	return nil
}

// countValue takes in one more value, with that many bytes of text.
func (s *splitter) countValue(depth, size int) error {
	s.values, s.expanded = s.values+1, s.expanded+size
	switch {
	case depth > maxDepth:
		return errDepth
	case s.values > maxValues:
		return errValues
	case s.expanded > maxInput:
		return errAliases
	}
	return nil
}

func (s *splitter) checkJSON(document []byte) error {
	err := s.count(document)
	for decoder, depth := json.NewDecoder(bytes.NewReader(document)), 0; err == nil; {
		var token json.Token
		switch token, err = decoder.Token(); token {
		case json.Delim('{'), json.Delim('['):
			err = s.countValue(depth, 0)
			depth++
		case json.Delim('}'), json.Delim(']'):
			if depth--; depth == 0 {
				return nil
			}
		default:
			err = cmp.Or(err, s.countValue(depth, 0))
		}
	}
	return err
}

// checkYAML measures the syntax tree, in which an alias is still only a pointer.
func (s *splitter) checkYAML(source string, document []byte) error {
	if err := s.count(document); err != nil {
		return err
	}
	var root yaml.Node
	if err := yaml.Unmarshal(document, &root); err != nil {
		return err
	}
	var repeated *yaml.Node
	var walk func(nodes []*yaml.Node, depth int, mapping bool) error
	walk = func(nodes []*yaml.Node, depth int, mapping bool) error {
		keys := sets.New[string]()
		for i, written := range nodes {
			node := cmp.Or(written.Alias, written)
			if mapping && i%2 == 0 && repeated == nil {
				if keys.Has(node.Value) {
					repeated = written
				}
				keys.Insert(node.Value)
			}
			if err := s.countValue(depth, len(node.Value)); err != nil {
				return err
			}
			if err := walk(node.Content, depth+1, node.Kind == yaml.MappingNode); err != nil {
				return err
			}
		}
		return nil
	}
	if err := walk(root.Content, 0, false); err != nil || repeated == nil {
		return err
	}
	// kubectl takes this in silence.
	s.note(fmt.Sprintf("%s repeats a key, and the last value is used: %s", nameOf(source), repeated.Value))
	return nil
}

func nameOf(source string) string {
	if source == stdin {
		return "standard input"
	}
	return source
}
