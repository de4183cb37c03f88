package screen

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/samber/lo"
)

func TestColorKeepsColumnsAligned(t *testing.T) {
	s := &Screen{Colored: true}
	s.Table([]string{"STATE", "WHY"}, [][]Cell{{{"Sick", Red}, {Text: "a\x1b[2Jb"}}, Cells("", "c")})
	if want := "STATE  WHY\n\x1b[31mSick\x1b[0m   a [2Jb\n-      c\n"; s.String() != want {
		t.Errorf("got %q, want %q", s, want)
	}
}

func TestNoColorInAFile(t *testing.T) {
	file := lo.Must(os.Create(filepath.Join(t.TempDir(), "out")))
	defer file.Close()
	if WantsColor(file) {
		t.Error("a file is no terminal")
	}
}
