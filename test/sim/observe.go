package sim

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/karpenter-repair/karpenter-repair/test/sim/internal/proc"
)

// LogLine is one line of a controller's output. One that is not JSON, such as a panic's, has only Raw.
type LogLine struct {
	Time       time.Time `json:"time"`
	Level      string    `json:"level"`
	Message    string    `json:"message"`
	Controller string    `json:"controller"`
	Error      string    `json:"error"`
	Raw        string    `json:"-"`
}

// Field returns a value by its path, such as Field("NodeClaim", "name"): a string as it is, anything else as JSON,
// and "" if it is absent.
func (l LogLine) Field(path ...string) string {
	value := json.RawMessage(l.Raw)
	for _, key := range path {
		var fields map[string]json.RawMessage
		if json.Unmarshal(value, &fields) != nil {
			return ""
		}
		value = fields[key]
	}
	var s string
	if json.Unmarshal(value, &s) == nil {
		return s
	}
	return string(value)
}

// Logs returns every complete line that the controller has written, over all its restarts.
func (c *Controller) Logs() ([]LogLine, error) {
	data, err := os.ReadFile(c.LogPath)
	if err != nil {
		return nil, err
	}
	var lines []LogLine
	for raw := range bytes.Lines(data[:bytes.LastIndexByte(data, '\n')+1]) {
		line := LogLine{Raw: string(bytes.TrimSpace(raw))}
		_ = json.Unmarshal(raw, &line) // What does not parse is still in Raw.
		lines = append(lines, line)
	}
	return lines, nil
}

// Metrics is one scrape, by metric name.
type Metrics map[string]*dto.MetricFamily

// Sum adds up the series of a metric that have all the given labels. A histogram or summary gives its count.
func (m Metrics) Sum(name string, labels map[string]string) float64 {
	var sum float64
	for _, series := range m[name].GetMetric() {
		if hasLabels(series, labels) {
			sum += series.GetCounter().GetValue() + series.GetGauge().GetValue() + series.GetUntyped().GetValue() +
				float64(series.GetHistogram().GetSampleCount()+series.GetSummary().GetSampleCount())
		}
	}
	return sum
}

func hasLabels(series *dto.Metric, labels map[string]string) bool {
	for name, value := range labels {
		if !slices.ContainsFunc(series.GetLabel(), func(l *dto.LabelPair) bool { return l.GetName() == name && l.GetValue() == value }) {
			return false
		}
	}
	return true
}

// MetricsURL is the address of the controller's metrics.
func (c *Controller) MetricsURL() string {
	return fmt.Sprintf("http://127.0.0.1:%d/metrics", c.metricsPort)
}

// Metrics scrapes the controller.
func (c *Controller) Metrics(ctx context.Context) (Metrics, error) {
	body, err := proc.Get(ctx, c.MetricsURL())
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(bytes.NewReader(body))
}

// Leading reports whether a controller with LeaderElection holds the lease.
func (c *Controller) Leading(ctx context.Context) bool {
	m, err := c.Metrics(ctx)
	return err == nil && m.Sum("leader_election_master_status", nil) > 0
}
