package text

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	masked = "[masked]"
	// maxOutside is how much of a text is looked at. It is more than is ever shown.
	maxOutside = 4 * Message
	// secretName is the name of a variable, a flag or a field that holds a secret.
	secretName = `(?i:(?:token|secret|passw(?:or)?d|passphrase|credential|signature|(?:api|access|private|client|certificate|license|auth)[_-]?key|activation[_-]?code)[\w-]*|[_-]key|(?:\b|_)(?:auth|pass|pwd))`
	value      = `(?:\\?"[^"]*"?|'[^']*'?|\S+)`
)

var secretWords = []string{"token", "secret", "pass", "credential", "signature", "key", "activation", "auth", "pwd"}

// secret is one form that a secret takes.
type secret struct {
	// A text can match only if, in lower case, it has one of the hints, and a word this long. Most have not, and every
	// plan quotes every unhealthy node.
	hints   []string
	longest int
	// pattern is masked, all but its two groups, unless the text from there on is harmless.
	pattern, harmless *regexp.Regexp
}

// secrets are masked in order.
var secrets = []secret{
	{hints: []string{"-----begin"}, pattern: regexp.MustCompile(`(-----BEGIN [A-Z0-9 ]+-----).*?(?:-----END [A-Z0-9 ]+-----|$)`)},
	{hints: []string{"@"}, pattern: regexp.MustCompile(`(://)[^/\s]+(@)`)},
	{
		hints: []string{"@"}, pattern: regexp.MustCompile(`()[\w.%+-]+:[^\s/]\S*(@\w)`),
		harmless: regexp.MustCompile(`^(?:arn:|[^@\s]+@(?:sha256:|[\w-]+\.service\b))`),
	},
	{hints: []string{"authorization"}, pattern: regexp.MustCompile(`(?i)(authorization\\?["']?\s*[:=]\s*)(?:\\?["']?(?:bearer|basic|token)\s+)?` + value)},
	{hints: []string{"bearer"}, pattern: regexp.MustCompile(`(?i)(\bbearer\s+)\S+`)},
	{
		hints: secretWords, pattern: regexp.MustCompile(`(` + secretName + `\\?["']?\s*[:=]\s*)` + value),
		// A wrapped error, as in "failed to fetch token: connection refused".
		harmless: regexp.MustCompile(`(?i)^(?:token|credential|signature|secret[s-])[\w-]*: [a-z]{1,16}:? `),
	},
	{hints: secretWords, pattern: regexp.MustCompile(`(--[\w-]*` + secretName + `\s+)` + value)},
	{
		hints: secretWords, pattern: regexp.MustCompile(`(?i)(\b(?:token|password|secret)\s+(?:is\s+)?)\S*\d\S*`),
		// The name of a Secret.
		harmless: regexp.MustCompile(`^[Ss]ecret (?:\\?"[a-z0-9.-]+\\?"|[a-z0-9-]+/[a-z0-9.-]+(?:[: ]|$))`),
	},
	{hints: []string{" -u ", " --user "}, pattern: regexp.MustCompile(`( (?:-u|--user) )\S+:\S+`)},
	// To these programs -p is always a password. To others it may be a path, a port, a patch or a plain switch.
	{hints: []string{" -p"}, pattern: regexp.MustCompile(`(\b(?:login|sshpass|mysql\w*|mariadb)(?: \S+)*? -p[ =]?)` + value)},
	{
		hints: []string{"-p ", "-p="}, pattern: regexp.MustCompile(`((?:mkdir |^| )-p[ =])` + value),
		harmless: regexp.MustCompile(`^(?:mkdir| ?-p[ =](?:[/-]|'\{|\d{1,5}(?::\d{1,5})?(?: |$)))`),
	},
	// These are known by their shape: bootstrap tokens, JWTs, AWS key IDs, and the tokens of EKS, GitHub, GitLab, Docker and Slack.
	{hints: []string{"."}, longest: 16, pattern: regexp.MustCompile(`\b[a-z0-9]{6}\.[a-z0-9]{16}\b`)},
	{hints: []string{"eyj"}, pattern: regexp.MustCompile(`eyJ[\w.=-]{8,}`)},
	{hints: []string{"akia", "asia"}, pattern: regexp.MustCompile(`\b(?:AKIA|ASIA)[A-Z0-9]{12,}`)},
	{
		hints:   []string{"k8s-aws-v1.", "_", "glpat-", "xox"},
		pattern: regexp.MustCompile(`\b(?:k8s-aws-v1\.|gh[pousr]_|github_pat_|glpat-|dckr_pat_|xox[a-z]-)[\w-]+`),
	},
}

// shortestEncoded is the length from which a word may be an encoded secret.
const shortestEncoded = 32

var encodedOrARN = regexp.MustCompile(`\barn:aws[\w:/.@-]+|[\w+/-]{32,}=*`)

// Outside is Clean for the words of a machine or another program: it also hides what looks like a secret, and would rather
// hide too much. Give it the whole text, as a shortened one may end in half a secret that it no longer knows.
func Outside(s string, limit int) string {
	s = Clean(s, maxOutside)
	if len(s) > maxOutside-2*len(ellipsis) {
		s = s[:strings.LastIndexByte(s, ' ')+1] + ellipsis // for that same reason
	}
	lower, longest := strings.ToLower(s), longestWord(s)
	for _, form := range secrets {
		if longest >= form.longest && slices.ContainsFunc(form.hints, func(hint string) bool { return strings.Contains(lower, hint) }) {
			s = form.mask(s)
		}
	}
	if longest >= shortestEncoded {
		s = encodedOrARN.ReplaceAllStringFunc(s, maskIfEncoded)
	}
	return Clean(s, limit)
}

func (form secret) mask(s string) string {
	var out []byte
	done := 0
	for _, match := range form.pattern.FindAllStringSubmatchIndex(s, -1) {
		if form.harmless != nil && form.harmless.MatchString(s[match[0]:]) {
			continue
		}
		out = append(out, s[done:match[0]]...)
		out = form.pattern.ExpandString(out, "${1}"+masked+"${2}", s, match)
		done = match[1]
	}
	return string(out) + s[done:]
}

// maskIfEncoded goes by the mix of characters: paths and IDs are in lower case, and names have no digits.
func maskIfEncoded(word string) string {
	mixed := strings.ContainsFunc(word, unicode.IsUpper) && strings.ContainsFunc(word, unicode.IsLower) && strings.ContainsAny(word, "0123456789+")
	if mixed && !strings.HasPrefix(word, "arn:") {
		return masked
	}
	return word
}

// longestWord is the length of the longest stretch that has no space, dot or colon.
func longestWord(s string) int {
	longest, start := 0, 0
	for i := range len(s) {
		switch s[i] {
		case ' ', '.', ':':
			start = i + 1
		default:
			longest = max(longest, i+1-start)
		}
	}
	return longest
}
