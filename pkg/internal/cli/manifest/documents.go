package manifest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v2"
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
		if err := s.check(document, json.Unmarshal); err != nil {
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
	unmarshal := func(document []byte, into any) error {
		err := yaml.UnmarshalStrict(document, into)
		if repeated, ok := errors.AsType[*yaml.TypeError](err); ok {
			// kubectl takes this in silence.
			s.note(fmt.Sprintf("%s repeats a key, and the last value is used: %s", nameOf(source), repeated.Errors[0]))
			return yaml.Unmarshal(document, into)
		}
		return err
	}
	for reader := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(data))); ; {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := s.check(document, unmarshal); err != nil {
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

// check measures a document while an alias still shares its anchor's text. The parser bounds the aliases' other cost.
func (s *splitter) check(document []byte, unmarshal func([]byte, any) error) error {
	if len(document) > maxDocument {
		return errDocument
	}
	if s.documents++; s.documents > maxDocuments {
		return errDocuments
	}
	var value any
	if err := unmarshal(document, &value); err != nil {
		return err
	}
	return s.measure(0, value)
}

func (s *splitter) measure(depth int, values ...any) (err error) {
	for _, value := range values {
		if s.values++; s.values > maxValues {
			return errValues
		} else if depth > maxDepth {
			return errDepth
		}
		switch value := value.(type) {
		case string:
			if s.expanded += len(value); s.expanded > maxInput {
				return errAliases
			}
		case []any:
			err = s.measure(depth+1, value...)
		case map[string]any:
			err = s.measure(depth+1, keysAndValues(value)...)
		case map[any]any:
			err = s.measure(depth+1, keysAndValues(value)...)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func keysAndValues[K comparable](mapping map[K]any) (all []any) {
	for key, value := range mapping {
		all = append(all, key, value)
	}
	return all
}

func nameOf(source string) string {
	if source == stdin {
		return "standard input"
	}
	return source
}
