package store

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestSweep(t *testing.T) {
	now := time.Date(2030, time.January, 7, 12, 0, 0, 0, time.UTC)
	for name, tc := range map[string]struct {
		ages, expired []int // in hours
		limit, next   int
	}{
		"nothing":              {limit: 3, next: 10},
		"at the limit":         {ages: []int{1, 9, 2}, limit: 3, next: 1},
		"over the limit":       {ages: []int{1, 9, 2, 4}, limit: 2, expired: []int{9, 4}, next: 8},
		"just too old":         {ages: []int{10, 9}, limit: 3, expired: []int{10}, next: 1},
		"too many and too old": {ages: []int{11, 1, 12, 13}, limit: 3, expired: []int{13, 12, 11}, next: 9},
		"all too old":          {ages: []int{11, 12}, limit: 3, expired: []int{12, 11}, next: 10},
		"from a faster clock":  {ages: []int{-1}, limit: 3, next: 11},
	} {
		t.Run(name, func(t *testing.T) {
			aged := func(hours, _ int) metav1.ObjectMeta {
				return metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(now.Add(-time.Duration(hours) * time.Hour))}
			}
			g := NewWithT(t)
			expired, next := sweep(lo.Map(tc.ages, aged), 10*time.Hour, tc.limit, now)
			g.Expect(expired).To(Equal(lo.Map(tc.expired, aged)))
			g.Expect(next).To(Equal(time.Duration(tc.next) * time.Hour))
		})
	}
}
