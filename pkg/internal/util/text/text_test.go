package text_test

import (
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	. "github.com/onsi/gomega"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

func TestClean(t *testing.T) {
	for _, tc := range []struct {
		name, in string
		limit    int
		want     string
	}{
		{"plain", "disk is full", 20, "disk is full"},
		{"white space", " \ta\r\n\n b ", 20, "a b"},
		{"terminal escapes", "\x1b[2Ja\x00b\u202ec", 20, "[2Ja b c"},
		{"invalid bytes", "a\xff\xfeb", 20, "a b"},
		{"at the limit", "0123456789", 10, "0123456789"},
		{"over the limit", "0123456789a", 10, "0123456..."},
		{"cut inside a character", "éééééé", 10, "ééé..."},
		{"nothing printable", "\x00\n", 10, ""},
	} {
		t.Run(tc.name, func(t *testing.T) { NewWithT(t).Expect(text.Clean(tc.in, tc.limit)).To(Equal(tc.want)) })
	}
}

func TestCleanBoundsAHugeMessage(t *testing.T) {
	huge := strings.Repeat("é\x1b[0m\x00\xff\n世", 10_000)
	for limit := 3; limit <= text.Message; limit++ {
		got := text.Clean(huge, limit)
		if len(got) > limit || !utf8.ValidString(got) || strings.ContainsFunc(got, unicode.IsControl) {
			t.Fatalf("limit %d gave %q", limit, got)
		}
	}
}

func TestFormats(t *testing.T) {
	for _, tc := range [][2]string{
		{text.Duration(0), "0s"},
		{text.Duration(10 * time.Second), "10s"},
		{text.Duration(90 * time.Second), "1m30s"},
		{text.Duration(10 * time.Minute), "10m"},
		{text.Duration(time.Hour), "1h"},
		{text.Duration(70 * time.Minute), "1h10m"},
		{text.Time(time.Date(2030, 1, 7, 13, 0, 0, 5, time.FixedZone("", 3600))), "2030-01-07T12:00:00Z"},
		{text.List(strings.Fields("a b c d e")), "a, b, c, d, e"},
		{text.List(strings.Fields("a b c d e f g")), "a, b, c, d, e and 2 more"},
		{text.Count(0, "pod"), "0 pods"},
		{text.Count(1, "pod"), "1 pod"},
	} {
		NewWithT(t).Expect(tc[0]).To(Equal(tc[1]))
	}
}
