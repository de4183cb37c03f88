// Package text makes other people's words safe to put in events, logs and terminals.
package text

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Lengths in bytes.
const (
	// Quote bounds one piece of outside text within a message.
	Quote = 200
	// Message bounds a whole message. The API server refuses events of more than 1,024 bytes.
	Message = 1000
)

const ellipsis = "..."

// Clean returns s as one line of printable text, at most limit bytes long. Each run of white space, control characters
// and invalid bytes becomes one space. It is for names and our own sentences; see Outside.
func Clean(s string, limit int) string {
	if len(s) <= limit && !strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return s // most are names, and a report cleans a few hundred thousand
	}
	var b strings.Builder
	gap := false
	for _, r := range s {
		if r == utf8.RuneError || r == ' ' || !unicode.IsPrint(r) {
			gap = b.Len() > 0
			continue
		}
		if gap {
			b.WriteByte(' ')
			gap = false
		}
		b.WriteRune(r)
		if b.Len() > limit {
			return strings.ToValidUTF8(b.String()[:max(limit-len(ellipsis), 0)], "") + ellipsis
		}
	}
	return b.String()
}

// Error quotes an error. It leaves out what a cloud's SDK adds, such as a request ID, so that one refusal reads the same
// each time.
func Error(err error) string {
	type coded interface {
		error
		ErrorCode() string
		ErrorMessage() string
	}
	if e, ok := errors.AsType[coded](err); ok {
		return Clean(e.ErrorCode()+": "+Outside(e.ErrorMessage(), 2*Quote), 2*Quote)
	}
	return Outside(err.Error(), 2*Quote)
}

// Time formats an instant the way every message does.
func Time(t time.Time) string {
	return t.UTC().Format(time.RFC3339)
}

// Duration formats d without trailing zero units: "5m", not "5m0s".
func Duration(d time.Duration) string {
	s := d.String()
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return s
}

// List joins the first few items and counts the rest.
func List(items []string) string {
	const shown = 5
	if len(items) <= shown {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:shown], ", "), len(items)-shown)
}

// Count writes a number with its noun: "1 pod", "2 pods".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// If is for the part of a sentence that does not always apply.
func If(applies bool, words string) string {
	if applies {
		return words
	}
	return ""
}
