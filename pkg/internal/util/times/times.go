// Package times holds what lo lacks for instants.
package times

import "time"

// Soonest returns the first of the times that is after now, or the zero time if there is none.
func Soonest(now time.Time, times ...time.Time) time.Time {
	var soonest time.Time
	for _, t := range times {
		if t.After(now) && (soonest.IsZero() || t.Before(soonest)) {
			soonest = t
		}
	}
	return soonest
}
