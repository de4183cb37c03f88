package cli

import (
	"context"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/cli/cluster"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
)

func TestCheckComparesReleases(t *testing.T) {
	s := newScene(t)
	s.pool("pool", "{}", "Enabled")
	answering := interceptor.NewClient(s.client(), interceptor.Funcs{
		Patch: func(context.Context, client.WithWatch, client.Object, client.Patch, ...client.PatchOption) error {
			return nil
		},
		Get: func(_ context.Context, _ client.WithWatch, _ client.ObjectKey, pool client.Object, _ ...client.GetOption) error {
			nodepool.CheckupOf.Set(pool, nodepool.Checkup{Version: "1.15.2-repair.0.2.0"})
			return nil
		},
	})
	for _, version := range []string{"1.15.3-repair.0.2.0", "v0.2.0", "1.15.2-repair.0.1.0"} {
		k := &checker{Cluster: &cluster.Cluster{Client: answering}, version: version}
		k.controller(t.Context(), "pool")
		want := BeEmpty()
		if strings.HasSuffix(version, "0.1.0") {
			want = ConsistOf(And(HaveField("Check", nodepool.CheckVersions), HaveField("Fault", true)))
		}
		NewWithT(t).Expect(k.findings).To(want, version)
	}
}
