package ec2

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
)

// query is a request in EC2's wire form, which flattens lists into keys such as Filter.1.Value.2.
type query struct{ url.Values }

func (q query) flag(key string) bool { return q.Get(key) == "true" }

// list returns a list of strings.
func (q query) list(key string) []string {
	var values []string
	for n := 1; q.Has(fmt.Sprintf("%s.%d", key, n)); n++ {
		values = append(values, q.Get(fmt.Sprintf("%s.%d", key, n)))
	}
	return values
}

// items returns a list of structures.
func (q query) items(key string) []query {
	var items []query
	for n := 1; ; n++ {
		item, prefix := url.Values{}, fmt.Sprintf("%s.%d.", key, n)
		for k, v := range q.Values {
			if field, ok := strings.CutPrefix(k, prefix); ok {
				item[field] = v
			}
		}
		if len(item) == 0 {
			return items
		}
		items = append(items, query{item})
	}
}

func (q query) tags() map[string]string {
	tags := map[string]string{}
	for _, t := range q.items("Tag") {
		tags[t.Get("Key")] = t.Get("Value")
	}
	return tags
}

// tagsFor returns the tags that the request asks for on one type of resource.
func (q query) tagsFor(resourceType string) map[string]string {
	for _, spec := range q.items("TagSpecification") {
		if spec.Get("ResourceType") == resourceType {
			return spec.tags()
		}
	}
	return nil
}

// attributes are a resource's values, by filter name.
type attributes map[string][]string

// matcher returns the request's filters as a predicate. An unknown filter matches nothing.
func (q query) matcher() func(attributes, map[string]string) bool {
	filters := q.items("Filter")
	return func(attrs attributes, tags map[string]string) bool {
		for _, f := range filters {
			name, want := f.Get("Name"), f.list("Value")
			have := attrs[name]
			if name == "tag-key" {
				have = slices.Collect(maps.Keys(tags))
			} else if key, ok := strings.CutPrefix(name, "tag:"); ok {
				if value, ok := tags[key]; ok {
					have = []string{value}
				}
			}
			if !slices.ContainsFunc(have, func(v string) bool { return slices.Contains(want, v) || slices.Contains(want, "*") }) {
				return false
			}
		}
		return true
	}
}

// selects reports whether a list of ids in the request is absent or holds id.
func (q query) selects(key, id string) bool {
	ids := q.list(key)
	return len(ids) == 0 || slices.Contains(ids, id)
}

type tag struct {
	Key   string `xml:"key"`
	Value string `xml:"value"`
}

func tagSet(tags map[string]string) []tag {
	var set []tag
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		set = append(set, tag{key, tags[key]})
	}
	return set
}
