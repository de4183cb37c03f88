package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/samber/lo"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/machine"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record"
	"github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil"
)

// scene is a fake cluster. Its scheme lacks NodePool, whose Go type would drop the repair block.
type scene struct {
	testing.TB
	objects []client.Object
	// refused fails the lists of a kind.
	refused map[string]error
	stdin   string
	patches []string
	// defaults are the controller's.
	defaults nodepool.Defaults
}

func newScene(tb testing.TB) *scene {
	kernel := cloudprovider.RepairPolicy{ConditionType: "KernelReady", ConditionStatus: corev1.ConditionFalse, TolerationDuration: 30 * time.Minute}
	return &scene{TB: tb, refused: map[string]error{}, defaults: nodepool.Defaults{Policies: []cloudprovider.RepairPolicy{kernel}}}
}

func (s *scene) forbid(kind string) {
	s.refused[kind] = apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no"))
}

// pool adds a pool whose block is given as JSON.
func (s *scene) pool(name, block, ready string) *unstructured.Unstructured {
	pool := &unstructured.Unstructured{}
	lo.Must0(pool.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion":"karpenter.sh/v1","kind":"NodePool","metadata":{"name":%q},
		"spec":{"template":{"spec":{"nodeClassRef":{"group":"karpenter.k8s.aws"}}},"disruption":{"budgets":[{"nodes":"1"}],"repair":%s}},
		"status":{"conditions":[{"type":"RepairReady","status":"True","reason":%q}]}}`, name, block, ready)))
	s.objects = append(s.objects, pool)
	return pool
}

func newMachine(name string, options ...testutil.Option) machine.Machine {
	m := testutil.Machine(name, options...)
	m.Claim.UID, m.Claim.Status.ProviderID, m.Claim.Status.ImageID = types.UID(name), "model://i-"+name, "ami-good"
	if m.Node != nil {
		m.Node.Spec.ProviderID = m.Claim.Status.ProviderID
	}
	return m
}

func (s *scene) live(name string, options ...testutil.Option) machine.Machine {
	m := newMachine(name, options...)
	if s.objects = append(s.objects, m.Claim); m.Node != nil {
		s.objects = append(s.objects, m.Node)
	}
	return m
}

func (s *scene) ended(m machine.Machine, reason v1alpha1.TerminationReason, ago time.Duration) *v1alpha1.NodeTermination {
	r := record.New(m, machine.Cause{Reason: reason, Detail: "detail", Initiator: "test", At: testutil.Ago(ago)}, nil)
	s.objects = append(s.objects, r)
	return r
}

func (s *scene) event(kind string, about client.Object, reason, message string, ago time.Duration) {
	s.objects = append(s.objects, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("event", len(s.objects))},
		InvolvedObject: corev1.ObjectReference{Kind: kind, Name: about.GetName(), UID: about.GetUID()},
		Reason:         reason, Message: message, FirstTimestamp: testutil.Ago(ago), LastTimestamp: testutil.Ago(ago),
	})
}

// states are the RepairStates that a controller would have made for the pools that have none.
func (s *scene) states() []client.Object {
	stored := lo.FilterMap(s.objects, func(o client.Object, _ int) (string, bool) {
		_, ok := o.(*v1alpha1.RepairState)
		return o.GetName(), ok
	})
	return lo.FilterMap(s.objects, func(o client.Object, _ int) (client.Object, bool) {
		object, ok := o.(*unstructured.Unstructured)
		if !ok || slices.Contains(stored, o.GetName()) {
			return nil, false
		}
		pool := lo.Must(nodepool.Parse(object, s.defaults))
		return &v1alpha1.RepairState{ObjectMeta: metav1.ObjectMeta{Name: pool.Name}, Spec: nodepool.Record{Seen: pool.Seen(), State: pool.State}.Spec()}, true
	})
}

func (s *scene) client() client.WithWatch {
	kinds := runtime.NewScheme()
	lo.Must0(errors.Join(scheme.AddToScheme(kinds), v1alpha1.AddToScheme(kinds)))
	kinds.AddKnownTypes(nodepool.Kind.GroupVersion(), &v1.NodeClaim{}, &v1.NodeClaimList{})
	// The fake client would add this at its first use, while a command's other list reads the scheme.
	kinds.AddKnownTypeWithName(nodepool.Kind.GroupVersion().WithKind("NodePoolList"), &unstructured.UnstructuredList{})
	b := fake.NewClientBuilder().WithScheme(kinds).WithObjects(lo.Map(slices.Concat(s.objects, s.states()), func(o client.Object, _ int) client.Object {
		return o.DeepCopyObject().(client.Object)
	})...).WithIndex(&corev1.Pod{}, "spec.nodeName", func(o client.Object) []string { return []string{o.(*corev1.Pod).Spec.NodeName} })
	b.WithIndex(&coordinationv1.Lease{}, "metadata.name", func(o client.Object) []string { return []string{o.GetName()} })
	b.WithIndex(&corev1.Pod{}, "metadata.name", func(o client.Object) []string { return []string{o.GetName()} })
	for field, value := range map[string]func(*corev1.Event) string{
		"involvedObject.kind": func(e *corev1.Event) string { return e.InvolvedObject.Kind },
		"involvedObject.name": func(e *corev1.Event) string { return e.InvolvedObject.Name },
		"reason":              func(e *corev1.Event) string { return e.Reason },
	} {
		b.WithIndex(&corev1.Event{}, field, func(o client.Object) []string { return []string{value(o.(*corev1.Event))} })
	}
	return b.WithInterceptorFuncs(interceptor.Funcs{
		List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, options ...client.ListOption) error {
			if err := s.refused[strings.TrimSuffix(lo.Must(c.GroupVersionKindFor(list)).Kind, "List")]; err != nil {
				return err
			}
			return c.List(ctx, list, options...)
		},
		Patch: func(_ context.Context, _ client.WithWatch, o client.Object, patch client.Patch, _ ...client.PatchOption) error {
			data := lo.Must(patch.Data(o))
			s.patches = append(s.patches, o.GetName()+" "+string(data))
			return json.Unmarshal(data, o)
		},
	}).Build()
}

func (s *scene) runOn(c client.Client, args ...string) (stdout, stderr string, err error) {
	root := (&app{now: func() time.Time { return testutil.Now }, namespace: func() string { return "default" }, connect: func() (client.Client, error) { return c, nil }}).root()
	var out, errOut strings.Builder
	if slices.Contains(args, "-") { // kubectl's reader takes the process's own
		path := filepath.Join(s.TempDir(), "stdin")
		lo.Must0(os.WriteFile(path, []byte(s.stdin), 0o600))
		defer func(stdin *os.File) { os.Stdin.Close(); os.Stdin = stdin }(os.Stdin)
		os.Stdin = lo.Must(os.Open(path))
	}
	root.SetOut(&out)
	root.SetErr(&errOut)
	root.SetArgs(args)
	err = root.Execute()
	return out.String(), errOut.String(), err
}

// run returns all that a command that must succeed has printed.
func (s *scene) run(command string) string {
	s.Helper()
	out, warnings, err := s.runOn(s.client(), strings.Fields(command)...)
	if err != nil {
		s.Fatalf("%s: %v", command, err)
	}
	return warnings + out
}

func (s *scene) prints(command, want string) {
	s.Helper()
	if got := s.run(command); got != strings.TrimPrefix(want, "\n") {
		s.Errorf("%s printed:\n%s\n%s", command, got, cmp.Diff(strings.TrimPrefix(want, "\n"), got))
	}
}

// says checks that the output has each part, and lacks those that begin with "!".
func (s *scene) says(command string, parts ...string) {
	s.Helper()
	got := s.run(command)
	for _, part := range parts {
		if text, lacks := strings.CutPrefix(part, "!"); strings.Contains(got, text) == lacks {
			s.Errorf("%s: want %q in:\n%s", command, part, got)
		}
	}
}

func (s *scene) fails(command, part string) {
	s.Helper()
	if out, message, err := s.runOn(s.client(), strings.Fields(command)...); err == nil || out != "" || !strings.Contains(message, part) {
		s.Errorf("%s: want an error with %q, got %q and the output %q", command, part, message, out)
	}
}
