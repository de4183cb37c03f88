package rules_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

const notRun = "not run by a test"

// blockOrHeading finds a heading, or a code block with the comment before it that names the files that run it.
var blockOrHeading = regexp.MustCompile("(?m)^#+ (.+)$|^(?: *<!-- run by (.+) -->\n)? *```(\\w*)\n((?s:.*?))^ *```")

func TestEveryCommandIsRunOrMarked(t *testing.T) {
	for _, doc := range append(filesOf(t, ".md", "docs"), "README.md") {
		for _, command := range untested(read(t, doc), func(file string) string { return read(t, file) }) {
			t.Errorf("%s: %s\n\tneeds <!-- run by FILE --> above its block, naming a test that runs it, or the comment # %s", doc, command, notRun)
		}
	}
}

func TestUntestedCommandsAreFound(t *testing.T) {
	const claim = "# Title\n<!-- run by test -->\n"
	for _, c := range []struct {
		page, test string
		want       []string
	}{
		{"```sh\nmake a\n```", "", []string{"make a"}},
		{"1. Step\n\n   ```bash\n   make a\n   ```", "", []string{"make a"}},
		{"```console\n$ make a\noutput\n```", "", []string{"make a"}},
		{"```yaml\na: b\n```", "", nil},
		{"```sh\n# Not run by a test.\nmake a\n```", "", nil},
		{"```sh\nmake a # not run by a test\nmake b\n```", "", []string{"make b"}},
		{claim + "```sh\nkubectl repair why \\\n  node\nkubectl repair retry\n```", `run("why")`, []string{"kubectl repair retry"}},
		{claim + "```sh\nhelm rollback\n```", `follow("Title")`, nil},
		{claim + "```sh\nhelm rollback\n```", `follow("Other")`, []string{"helm rollback"}},
	} {
		if got := untested(c.page, func(string) string { return c.test }); !slices.Equal(got, c.want) {
			t.Errorf("in %q: got %q, want %q", c.page, got, c.want)
		}
	}
}

// untested returns the commands of a page that are not marked, and that the files named for their block do not mention.
// A file that quotes the block's heading reads it with manual.Example. Any other must have each command's verb.
func untested(page string, source func(file string) string) (commands []string) {
	var title string
	for _, match := range blockOrHeading.FindAllStringSubmatch(page, -1) {
		if match[1] != "" {
			title = match[1]
			continue
		}
		var tests string
		for file := range strings.FieldsSeq(match[2]) {
			tests += source(file)
		}
		language, body := match[3], match[4]
		if strings.HasPrefix(strings.ToLower(strings.TrimSpace(body)), "# "+notRun) || strings.Contains(tests, `"`+title+`"`) {
			continue
		}
		for _, command := range commandsIn(language, body) {
			if !strings.Contains(command, notRun) && !hasVerb(tests, command) {
				commands = append(commands, command)
			}
		}
	}
	return commands
}

func commandsIn(language, body string) (commands []string) {
	for line := range strings.Lines(strings.ReplaceAll(body, "\\\n", "")) {
		command, prompted := strings.CutPrefix(strings.TrimSpace(line), "$ ")
		script := slices.Contains([]string{"sh", "bash", "shell"}, language)
		if (prompted || script) && command != "" && !strings.HasPrefix(command, "#") {
			commands = append(commands, command)
		}
	}
	return commands
}

// hasVerb looks for the word after the program's name: at the start of a string, after that name, or as a step of .ci/run.
func hasVerb(tests, command string) bool {
	words := strings.Fields(strings.Replace(command, "kubectl repair", "repair", 1))
	return len(words) > 1 &&
		regexp.MustCompile(`("|step |`+regexp.QuoteMeta(words[0])+` )`+regexp.QuoteMeta(words[1])+`["\s]`).MatchString(tests)
}
