package repair

import (
	"runtime"

	"sigs.k8s.io/karpenter/pkg/operator"
	"sigs.k8s.io/karpenter/pkg/utils/env"

	"github.com/karpenter-repair/karpenter-repair/pkg/internal/util/version"
)

// `go install` sets no version with -ldflags. It must be known before upstream's NewOperator puts it in the user agent.
func init() {
	installed := version.Installed()
	if operator.Version != "unspecified" || installed == "" {
		return
	}
	operator.Version = installed
	operator.BuildInfo.Reset()
	operator.BuildInfo.Set(1, map[string]string{"version": installed, "goversion": runtime.Version(), "goarch": runtime.GOARCH, "commit": env.GetRevision()})
}
