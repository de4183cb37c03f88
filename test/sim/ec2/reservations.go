package ec2

import (
	"fmt"
	"time"

	"github.com/samber/lo"
)

// Reservation is a targeted capacity reservation.
type Reservation struct {
	Type, Zone string
	Count      int
	// Ends makes it a capacity block.
	Ends time.Time
}

// Reserve makes a reservation, and returns its id.
func (c *Cloud) Reserve(r Reservation) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	id := fmt.Sprintf("cr-%017d", len(c.reservations)+1)
	c.reservations[id] = r
	return id
}

// EndReservation moves the end of a capacity block. Its instances stay up.
func (c *Cloud) EndReservation(id string, at time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.reservations[id]
	r.Ends = at
	c.reservations[id] = r
}

// vacancies counts what is left of a reservation. An instance holds its place until it is terminated.
func (c *Cloud) vacancies(id string) int {
	return c.reservations[id].Count - lo.CountBy(c.instances, func(i *Instance) bool { return i.Reservation == id && i.State != Terminated })
}

func (c *Cloud) describeReservations(q query) (response, *apiError) {
	type item struct {
		ID        string     `xml:"capacityReservationId"`
		Owner     string     `xml:"ownerId"`
		Kind      string     `xml:"reservationType"`
		Match     string     `xml:"instanceMatchCriteria"`
		Type      string     `xml:"instanceType"`
		Zone      string     `xml:"availabilityZone"`
		Available int        `xml:"availableInstanceCount"`
		Ends      *time.Time `xml:"endDate"`
	}
	var out struct {
		Items []item `xml:"capacityReservationSet>item"`
	}
	matches := q.matcher()
	for id, r := range c.reservations {
		if q.selects("CapacityReservationId", id) && matches(attributes{"state": {"active"}}, nil) {
			kind := lo.Ternary(r.Ends.IsZero(), "default", "capacity-block")
			out.Items = append(out.Items, item{id, "000000000000", kind, "targeted", r.Type, r.Zone, c.vacancies(id), lo.EmptyableToPtr(r.Ends.UTC())})
		}
	}
	return out, nil
}
