package api_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// startTimeout allows for a machine that is compiling other packages' tests meanwhile.
const startTimeout = 2 * time.Minute

// run runs kubectl or helm with an environment that knows only the test's cluster.
func run(program string, args ...string) (string, error) {
	cmd := exec.Command(filepath.Join(binDir, program), args...)
	cmd.Env = []string{"HOME=" + home, "KUBECONFIG=" + filepath.Join(home, "kubeconfig")}
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s %v: %w: %s", program, args, err, out)
	}
	return string(out), nil
}

func parse(text string) map[string]any {
	GinkgoHelper()
	var object map[string]any
	Expect(yaml.Unmarshal([]byte(text), &object)).To(Succeed(), text)
	return object
}

// overlay writes src over dst, descending into maps.
func overlay(dst, src map[string]any) {
	for key, value := range src {
		dstMap, dstIsMap := dst[key].(map[string]any)
		if srcMap, ok := value.(map[string]any); ok && dstIsMap {
			overlay(dstMap, srcMap)
		} else {
			dst[key] = value
		}
	}
}

// pool returns the smallest valid NodePool, with the given YAML laid over its spec.
func pool(spec string) *unstructured.Unstructured {
	GinkgoHelper()
	object := parse(`
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: example}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements: []`)
	overlay(object, map[string]any{"spec": parse(spec)})
	return &unstructured.Unstructured{Object: object}
}

func repairing(block string) *unstructured.Unstructured {
	GinkgoHelper()
	return pool("disruption: {repair: " + block + "}")
}

// admit asks the API server to default and validate an object, as strictly as kubectl does, without storing it.
func admit(ctx context.Context, object *unstructured.Unstructured) error {
	return kube.Create(ctx, object, client.DryRunAll, client.FieldValidation("Strict"))
}

// refusedFields returns the fields that a validation error blames.
func refusedFields(err error) []string {
	var status *apierrors.StatusError
	if !errors.As(err, &status) || !apierrors.IsInvalid(err) {
		return nil
	}
	var fields []string
	for _, cause := range status.Status().Details.Causes {
		// "<nil>" goes with the remark that the CEL rules were not reached.
		if cause.Field != "<nil>" {
			fields = append(fields, cause.Field)
		}
	}
	return fields
}

func nodePoolCRD(ctx context.Context) *unstructured.Unstructured {
	GinkgoHelper()
	crd := &unstructured.Unstructured{Object: parse("{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition}")}
	Expect(kube.Get(ctx, client.ObjectKey{Name: "nodepools.karpenter.sh"}, crd)).To(Succeed())
	return crd
}

func mapAt(object map[string]any, path ...string) map[string]any {
	GinkgoHelper()
	for _, key := range path {
		next, ok := object[key].(map[string]any)
		Expect(ok).To(BeTrue(), "no map at %q of %v", key, path)
		object = next
	}
	return object
}
