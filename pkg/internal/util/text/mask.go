package cause

import (
	"regexp"
	"strings"
	"unicode"
)

const (
	masked = "[masked]"
	// secretName is the name of a variable, a flag or a field that holds a secret.
	secretName = `(?i:(?:token|secret|passw(?:or)?d|passphrase|credential|signature|(?:api|access|private|client|certificate|license|auth)[_-]?key|activation[_-]?code)[\w-]*|[_-]key|(?:\b|_)(?:auth|pass|pwd))`
	value      = `(?:\\?"[^"]*"?|'[^']*'?|\S+)`
)

// secrets are masked in order, all but their groups.
var secrets = []*regexp.Regexp{
	regexp.MustCompile(`(?s)(-----BEGIN [A-Z0-9 ]+-----).*?(?:-----END [A-Z0-9 ]+-----|$)`),
	regexp.MustCompile(`(://)[^/\s]+(@)`),
	regexp.MustCompile(`(?i)(authorization\\?["']?\s*[:=]\s*)(?:\\?["']?(?:bearer|basic|token)\s+)?` + value),
	regexp.MustCompile(`(?i)(\bbearer\s+)\S+`),
	regexp.MustCompile(`(` + secretName + `\\?["']?\s*[:=]\s*)` + value),
	regexp.MustCompile(`(--[\w-]*` + secretName + `\s+)` + value),
	regexp.MustCompile(`(?i)(\b(?:token|password|secret)\s+(?:is\s+)?)\S*\d\S*`),
	regexp.MustCompile(`(\s(?:-u|--user)\s+)\S+:\S+`),
	// These are known by their shape: bootstrap tokens, JWTs, AWS key IDs, and the tokens of EKS, GitHub, GitLab, Docker and Slack.
	regexp.MustCompile(`()\b[a-z0-9]{6}\.[a-z0-9]{16}\b`),
	regexp.MustCompile(`()eyJ[\w.=-]{8,}`),
	regexp.MustCompile(`()\b(?:AKIA|ASIA)[A-Z0-9]{12,}`),
	regexp.MustCompile(`()\b(?:k8s-aws-v1\.|gh[pousr]_|github_pat_|glpat-|dckr_pat_|xox[a-z]-)[\w-]+`),
}

var encoded = regexp.MustCompile(`[A-Za-z0-9+/_-]{32,}=*`)

// Mask hides what looks like a secret. It would rather hide too much. Call it before shortening a text, which could leave
// half a secret that it no longer knows.
func Mask(s string) string {
	for _, secret := range secrets {
		s = secret.ReplaceAllString(s, "${1}"+masked+"${2}")
	}
	return encoded.ReplaceAllStringFunc(s, func(run string) string {
		// Paths and IDs are in lower case, and names have no digits.
		if strings.ContainsFunc(run, unicode.IsUpper) && strings.ContainsFunc(run, unicode.IsLower) && strings.ContainsAny(run, "0123456789+") {
			return masked
		}
		return run
	})
}
