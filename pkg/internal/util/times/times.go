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

// First returns the earliest of the times that are set, or the zero time if none is.
func First(times ...time.Time) time.Time { return Soonest(time.Time{}, times...) }
