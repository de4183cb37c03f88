package manifest

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf16"

	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// decode returns the text in UTF-8 with Unix line ends. Windows PowerShell's > writes UTF-16.
func decode(data []byte) []byte {
	var order binary.ByteOrder
	switch {
	case len(data) < 2:
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
		order = binary.LittleEndian
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
		order = binary.BigEndian
	}
	content := string(data)
	if order != nil {
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		content = string(utf16.Decode(units))
	}
	// Files that were joined with cat have a byte order mark each.
	return []byte(strings.NewReplacer("\ufeff", "", "\r\n", "\n", "\r", "\n").Replace(content))
}

// documents returns each document as JSON.
func (f *File) documents(data []byte) ([]json.RawMessage, error) {
	if all, ok := jsonStream(data); ok {
		return all, nil
	}
	var all []json.RawMessage
	reader := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(data)))
	for {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, err
		}
		converted, err := yaml.YAMLToJSON(document)
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", len(all)+1, err)
		}
		if _, err := yaml.YAMLToJSONStrict(document); err != nil {
			f.Notes = append(f.Notes, fmt.Sprintf("document %d repeats a key, and the last value is used: %v", len(all)+1, err))
		}
		all = append(all, converted)
	}
}

// jsonStream reads JSON values that follow one another, as jq prints them. YAML would refuse those.
func jsonStream(data []byte) ([]json.RawMessage, bool) {
	var all []json.RawMessage
	for decoder := json.NewDecoder(bytes.NewReader(data)); ; {
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return all, errors.Is(err, io.EOF)
		}
		all = append(all, value)
	}
}
