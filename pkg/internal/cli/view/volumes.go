package view

import (
	"time"

	"github.com/samber/lo"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
)

// StrandedClaim is a PersistentVolumeClaim whose local volume went with its node.
type StrandedClaim struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Volume    string    `json:"volume"`
	Node      string    `json:"node"`
	NodePool  string    `json:"nodePool"`
	Since     time.Time `json:"since"`
	// Command frees it.
	Command string `json:"command"`
	Message string `json:"message"`
}

// WithStranded adds the stranded claims.
func (st Status) WithStranded(stranded []machine.Stranded) Status {
	st.StrandedClaims = lo.Map(stranded, func(s machine.Stranded, _ int) StrandedClaim {
		return StrandedClaim{
			Namespace: clean(s.Namespace), Name: clean(s.Name), Volume: clean(s.Volume), Node: clean(s.Node), NodePool: clean(s.Pool),
			Since: instant(s.Since.Time), Command: s.Command(), Message: s.Describe(),
		}
	})
	return st
}
