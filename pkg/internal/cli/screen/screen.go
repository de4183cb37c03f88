// Package screen writes for people. Every piece of text is cleaned on its way out, so the only escapes are its own.
package screen

import (
	"cmp"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/samber/lo"
	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/text"
)

// Color is an ANSI code. The zero value is plain.
type Color string

// The colours.
const (
	Bold   Color = "1"
	Red    Color = "31"
	Yellow Color = "33"
)

// Cell is a piece of text with its colour.
type Cell struct {
	Text  string
	Color Color
}

// Cells makes plain cells.
func Cells(texts ...string) []Cell {
	return lo.Map(texts, func(t string, _ int) Cell { return Cell{Text: t} })
}

// Screen gathers a command's output.
type Screen struct {
	// Wide asks for every column.
	Wide    bool
	Now     time.Time
	Colored bool
	out     strings.Builder
}

// WantsColor reports whether w is a terminal whose user has not turned colour off.
func WantsColor(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

func (s *Screen) String() string { return s.out.String() }

func (s *Screen) paint(color Color, clean string) string {
	if !s.Colored || color == "" {
		return clean
	}
	return "\x1b[" + string(color) + "m" + clean + "\x1b[0m"
}

// Line writes one line.
func (s *Screen) Line(color Color, line string) {
	s.out.WriteString(s.paint(color, text.Clean(line, 2*text.Message)) + "\n")
}

// Gap leaves one empty line, except at the top.
func (s *Screen) Gap() {
	if s.out.Len() > 0 && !strings.HasSuffix(s.String(), "\n\n") {
		s.out.WriteByte('\n')
	}
}

// Limit returns how much to show: the first, or in wide output the second.
func (s *Screen) Limit(narrow, wide int) int {
	if s.Wide {
		return wide
	}
	return narrow
}

// Table aligns rows, if there are any, under a header, which may be nil. A column whose name begins with + is only for
// wide output. text/tabwriter would count a colour's bytes as width.
func (s *Screen) Table(header []string, rows [][]Cell) {
	if header != nil && len(rows) > 0 {
		names := lo.Map(header, func(name string, _ int) Cell { return Cell{Text: strings.TrimPrefix(name, "+")} })
		rows = lo.Map(append([][]Cell{names}, rows...), func(row []Cell, _ int) []Cell {
			return lo.Filter(row, func(_ Cell, i int) bool { return s.Wide || header[i] == names[i].Text })
		})
	}
	widths := map[int]int{}
	for _, row := range rows {
		for i := range row {
			row[i].Text = cmp.Or(text.Clean(row[i].Text, 2*text.Message), "-")
			widths[i] = max(widths[i], utf8.RuneCountInString(row[i].Text))
		}
	}
	for _, row := range rows {
		for i, cell := range row {
			s.out.WriteString(s.paint(cell.Color, cell.Text))
			if i < len(row)-1 {
				s.out.WriteString(strings.Repeat(" ", widths[i]-utf8.RuneCountInString(cell.Text)+2))
			}
		}
		s.out.WriteByte('\n')
	}
}

// Relative writes "in 3m" or "2h ago", and nothing for the zero time.
func (s *Screen) Relative(t time.Time) string {
	switch {
	case t.IsZero():
		return ""
	case t.After(s.Now):
		return "in " + duration.HumanDuration(t.Sub(s.Now))
	}
	return duration.HumanDuration(s.Now.Sub(t)) + " ago"
}

// Bar draws a share from 0 to 1. Anything above zero shows.
func Bar(share float64) string {
	const width = 20
	filled := int(share*width + 0.5)
	if share > 0 {
		filled = max(filled, 1)
	}
	return strings.Repeat("#", filled) + strings.Repeat(".", width-filled)
}
