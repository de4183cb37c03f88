package upstream

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
)

// sites is what one of upstream's packages deletes, and the controller names that it declares.
type sites struct{ Controllers, Calls []string }

const (
	coreModule = "sigs.k8s.io/karpenter"
	awsModule  = "github.com/aws/karpenter-provider-aws"
)

func by(controllers string, calls ...string) sites {
	return sites{Controllers: lo.Compact(strings.Split(controllers, " ")), Calls: calls}
}

// reviewedSites holds every call of upstream's that looks like a deletion, with the reason that it gets.
var reviewedSites = map[string]map[string]sites{
	coreModule: {
		// Drifted, Empty, Underutilized, Unhealthy.
		"controllers/disruption": by("disruption disruption.queue", "queue.go: q.kubeClient.Delete(cmd.Candidates[i].NodeClaim)"),
		// Unhealthy.
		"controllers/node/legacyrepair": by("node.health", "controller.go: c.kubeClient.Delete(nodeClaim)"),
		// NodeDeleted, InstanceGone.
		"controllers/node/termination": by("node.termination", "controller.go: c.cloudProvider.Delete(nodeClaim)", "controller.go: c.kubeClient.Delete(nodeClaim)"),
		// Expired.
		"controllers/nodeclaim/expiration": by("nodeclaim.expiration", "controller.go: c.kubeClient.Delete(nodeClaim)"),
		// InstanceGone.
		"controllers/nodeclaim/garbagecollection": by("nodeclaim.garbagecollection", "controller.go: c.kubeClient.Delete(nodeClaims[i])"),
		"controllers/nodeclaim/lifecycle": by("nodeclaim.lifecycle",
			// These two follow from a deletion that has its reason.
			"controller.go: c.cloudProvider.Delete(nodeClaim)", "controller.go: c.kubeClient.Delete(node)",
			// InsufficientCapacity, NodeClassNotReady.
			"launch.go: l.kubeClient.Delete(nodeClaim)", "launch.go: l.kubeClient.Delete(nodeClaim)",
			// LaunchTimeout, RegistrationTimeout.
			"liveness.go: l.kubeClient.Delete(nodeClaim)"),
		// RebootFailed.
		"controllers/nodeclaim/reboot": by("nodeclaim.reboot", "controller.go: c.kubeClient.Delete(nodeClaim)"),
		// ScaledDown.
		"controllers/static/deprovisioning": by("static.deprovisioning", "controller.go: c.kubeClient.Delete(candidate)"),
		// These decide no node's end.
		"cloudprovider/metrics":                   by("", "cloudprovider.go: d.CloudProvider.Delete(nodeClaim)"),
		"controllers/node/termination/terminator": by("eviction-queue", "eviction.go: q.kubeClient.Delete(pod)"),
	},
	awsModule: {
		// ReservationExpired.
		"controllers/capacityreservation/expiration": by("capacityreservation.expiration", "controller.go: c.kubeClient.Delete(toDelete[i])"),
		// Interrupted.
		"controllers/interruption": by("interruption interruption.instancestatus", "utils.go: h.kubeClient.Delete(nodeClaim)"),
		// OrphanedInstance.
		"controllers/nodeclaim/garbagecollection": by("instance.garbagecollection", "controller.go: c.cloudProvider.Delete(nodeClaim)", "controller.go: c.kubeClient.Delete(&node)"),
		// These carry out the provider's Delete.
		"cloudprovider":      by("aws", "cloudprovider.go: c.instanceProvider.Delete(id)"),
		"providers/instance": by("", "instance.go: p.ec2Batcher.TerminateInstances(&ec2.TerminateInstancesInput{…})"),
		"batcher":            by("", "terminateinstances.go: ec2api.TerminateInstances(&ec2.TerminateInstancesInput{…})", "terminateinstances.go: ec2api.TerminateInstances(firstInput)"),
		// These delete instance profiles.
		"controllers/nodeclass": by("nodeclass", "controller.go: c.instanceProfileProvider.Delete(*profile.InstanceProfileName)",
			"controller.go: c.instanceProfileProvider.Delete(legacyProfileName)", "instanceprofile.go: ip.instanceProfileProvider.Delete(newProfileName)"),
		"controllers/nodeclass/garbagecollection": by("", "controller.go: c.instanceProfileProvider.Delete(profileName)"),
	},
}

func TestEveryDeletionOfUpstreamsIsReviewed(t *testing.T) {
	for module, reviewed := range reviewedSites {
		g := NewWithT(t)
		dir, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", module).Output()
		g.Expect(err).NotTo(HaveOccurred())
		found, err := findSites(filepath.Join(strings.TrimSpace(string(dir)), "pkg"))
		g.Expect(err).NotTo(HaveOccurred())
		for _, pkg := range lo.UniqKeys(found, reviewed) {
			if got, want := found[pkg], reviewed[pkg]; !slices.Equal(got.Controllers, want.Controllers) || !slices.Equal(got.Calls, want.Calls) {
				t.Errorf("%s/pkg/%s has changed. If it can end a node, give that a reason in Explain; then update reviewedSites.\n   found: %q\nreviewed: %q", module, pkg, got, want)
			}
		}
	}
}

// findSites returns the packages below root that delete anything.
func findSites(root string) (map[string]sites, error) {
	all := map[string]sites{}
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == "fake" || entry.Name() == "test"):
			return fs.SkipDir
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		pkg := filepath.ToSlash(lo.Must(filepath.Rel(root, filepath.Dir(path))))
		s := all[pkg]
		for node := range ast.Preorder(file) {
			s.visit(entry.Name(), node)
		}
		slices.Sort(s.Calls)
		s.Controllers = slices.Compact(slices.Sorted(slices.Values(s.Controllers)))
		all[pkg] = s
		return nil
	})
	return lo.PickBy(all, func(_ string, s sites) bool { return len(s.Calls) > 0 }), err
}

// visit goes by syntax alone, and errs towards too many. One argument is a map's or a set's Delete, which takes no context.
func (s *sites) visit(file string, node ast.Node) {
	name := func(e ast.Node) {
		if literal, ok := e.(*ast.BasicLit); ok {
			s.Controllers = append(s.Controllers, strings.Trim(literal.Value, `"`))
		}
	}
	switch node := node.(type) {
	case *ast.FuncDecl:
		if node.Name.Name == "Name" && node.Body != nil {
			for inner := range ast.Preorder(node.Body) {
				name(inner)
			}
		}
	case *ast.CallExpr:
		method, ok := node.Fun.(*ast.SelectorExpr)
		if !ok || len(node.Args) < 2 {
			return
		}
		switch method.Sel.Name {
		case "WithControllerName":
			name(node.Args[1])
		case "Delete", "DeleteAllOf", "DeleteCollection", "TerminateInstances":
			s.Calls = append(s.Calls, file+": "+types.ExprString(method)+"("+types.ExprString(node.Args[1])+")")
		}
	}
}
