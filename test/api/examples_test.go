package api_test

import (
	"os"
	"path/filepath"
	"regexp"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

var (
	yamlFence = regexp.MustCompile("(?ms)^ *```ya?ml\n(.*?)^ *```")
	separator = regexp.MustCompile(`(?m)^ *---$`)

	// The keys that an excerpt may start at, outermost first.
	excerptPath = []string{"spec", "disruption", "repair", "policies"}
)

// examplePool returns the NodePool that a YAML document shows, completing an excerpt, or nil if it shows none.
func examplePool(doc map[string]any) *unstructured.Unstructured {
	if kind, ok := doc["kind"]; ok {
		if kind != "NodePool" {
			return nil
		}
		return &unstructured.Unstructured{Object: doc}
	}
	for depth, key := range excerptPath {
		if _, ok := doc[key]; !ok {
			continue
		}
		for i := depth - 1; i >= 0; i-- {
			doc = map[string]any{excerptPath[i]: doc}
		}
		complete := pool("{}")
		overlay(complete.Object, doc)
		return complete
	}
	return nil
}

var _ = It("applies every NodePool example in the README and the manual", func(ctx SpecContext) {
	pages, err := filepath.Glob(root + "/docs/*.md")
	Expect(err).NotTo(HaveOccurred())
	top, err := filepath.Glob(root + "/*.md")
	Expect(err).NotTo(HaveOccurred())

	applied := 0
	for _, page := range append(pages, top...) {
		text, err := os.ReadFile(page)
		Expect(err).NotTo(HaveOccurred())
		for _, fence := range yamlFence.FindAllStringSubmatch(string(text), -1) {
			for _, doc := range separator.Split(fence[1], -1) {
				if example := examplePool(parse(doc)); example != nil {
					Expect(admit(ctx, example)).To(Succeed(), "in %s:\n%s", page, doc)
					applied++
				}
			}
		}
	}
	Expect(applied).To(BeNumerically(">", 0), "found no example")
})
