package ec2

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"
)

// Queue is the name to give the controller in INTERRUPTION_QUEUE.
const Queue = "interruptions"

type message struct {
	ID            string `json:"MessageId"`
	ReceiptHandle string
	Body          string
	hiddenUntil   time.Time
}

// SendMessage puts a message on the queue.
func (c *Cloud) SendMessage(body string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	id := rand.Text()
	c.queue = append(c.queue, &message{ID: id, ReceiptHandle: id, Body: body})
}

// SendSpotInterruption sends the two-minute warning for an instance. It leaves the instance running.
func (c *Cloud) SendSpotInterruption(id string) {
	c.SendMessage(fmt.Sprintf(`{"version":"0","source":"aws.ec2","detail-type":"EC2 Spot Instance Interruption Warning",`+
		`"region":%q,"time":%q,"detail":{"instance-id":%q,"instance-action":"terminate"}}`,
		Region, time.Now().UTC().Format(time.RFC3339), id))
}

func (c *Cloud) serveSQS(w http.ResponseWriter, r *http.Request, action string) {
	var in struct {
		ReceiptHandle                      string
		WaitTimeSeconds, VisibilityTimeout int
	}
	if err := json.NewDecoder(r.Body).Decode(&in); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	var out struct {
		QueueURL string    `json:"QueueUrl,omitempty"`
		Messages []message `json:",omitempty"`
	}
	switch action {
	case "GetQueueUrl":
		out.QueueURL = "http://" + r.Host + "/" + Queue
	case "ReceiveMessage":
		ctx, cancel := context.WithTimeout(r.Context(), time.Duration(in.WaitTimeSeconds)*time.Second)
		defer cancel()
		out.Messages = c.receive(ctx, time.Duration(in.VisibilityTimeout)*time.Second)
	case "DeleteMessage":
		c.mu.Lock()
		c.queue = slices.DeleteFunc(c.queue, func(m *message) bool { return m.ReceiptHandle == in.ReceiptHandle })
		c.mu.Unlock()
	default:
		http.Error(w, "the simulator does not serve "+action, http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/x-amz-json-1.0")
	_ = json.NewEncoder(w).Encode(out) // This fails only when the caller has gone.
}

// receive waits for one message, and hides it from other receivers for a while.
func (c *Cloud) receive(ctx context.Context, hide time.Duration) []message {
	for {
		c.mu.Lock()
		var found []message
		if n := slices.IndexFunc(c.queue, func(m *message) bool { return time.Now().After(m.hiddenUntil) }); n >= 0 {
			c.queue[n].hiddenUntil = time.Now().Add(hide)
			found = append(found, *c.queue[n])
		}
		c.mu.Unlock()
		if found != nil {
			return found
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(200 * time.Millisecond):
		}
	}
}
