package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
	"github.com/karpenter-repair/karpenter-repair/test/sim"
)

// toleration is fixed in stock, so its faults are dated back. Ours would not believe such a date, and gets a short toleration.
const toleration = 30 * time.Minute

var (
	silent = corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, Reason: "NodeStatusUnknown"}
	sick   = corev1.NodeCondition{Type: "KernelReady", Status: corev1.ConditionFalse, Reason: "SoftLockup"}
)

func block() *v1alpha1.Repair {
	return &v1alpha1.Repair{Policies: []v1alpha1.Policy{
		{ConditionType: silent.Type, ConditionStatus: silent.Status, Toleration: v1alpha1.Duration(toleration.String())},
		{ConditionType: sick.Type, ConditionStatus: sick.Status, Toleration: v1alpha1.Duration(toleration.String())},
	}}
}

// fallDue gives the nodes a condition whose toleration runs out that far ahead, and returns when that is.
func (r *rig) fallDue(ctx context.Context, condition corev1.NodeCondition, ahead time.Duration, hosts ...sim.Host) (time.Time, error) {
	for _, h := range hosts {
		if err := r.age(ctx, h); err != nil {
			return time.Time{}, err
		}
	}
	if err := r.forget(ctx, hosts[0].NodeClaim.Labels[karpv1.NodePoolLabelKey]); err != nil {
		return time.Time{}, err
	}
	due := time.Now().Add(ahead).Truncate(time.Second)
	since := due.Add(-toleration)
	if r.who == ours {
		var err error
		if since, err = r.tolerateUntil(ctx, condition, due, hosts[0]); err != nil {
			return due, err
		}
	}
	condition.LastTransitionTime, condition.LastHeartbeatTime = metav1.NewTime(since), metav1.NewTime(since)
	encoded, err := json.Marshal(condition)
	if err != nil {
		return due, err
	}
	for _, h := range hosts {
		if err := r.Client.Status().Patch(ctx, h.Node, client.RawPatch(types.StrategicMergePatchType, fmt.Appendf(nil, `{"status":{"conditions":[%s]}}`, encoded))); err != nil {
			return due, err
		}
	}
	if time.Now().After(due) {
		return due, fmt.Errorf("setting the faults took more than %s", ahead)
	}
	return due, nil
}

// tolerateUntil gives the host's pool the toleration that ends then, and returns when the fault really began.
func (r *rig) tolerateUntil(ctx context.Context, condition corev1.NodeCondition, due time.Time, h sim.Host) (time.Time, error) {
	since := time.Now().Truncate(time.Second)
	if err := r.Client.Get(ctx, client.ObjectKeyFromObject(h.Node), h.Node); err != nil {
		return since, err
	}
	if current := sim.NodeCondition(h.Node, condition.Type); current.Status == condition.Status {
		since = current.LastTransitionTime.Time
	}
	policies, err := json.Marshal([]v1alpha1.Policy{
		{ConditionType: condition.Type, ConditionStatus: condition.Status, Toleration: v1alpha1.Duration(due.Sub(since).String())},
	})
	if err != nil {
		return since, err
	}
	pool := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: h.NodeClaim.Labels[karpv1.NodePoolLabelKey]}}
	return since, r.Client.Patch(ctx, pool, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"disruption":{"repair":{"policies":%s}}}}`, policies)))
}

// forget clears what ours remembers of earlier runs, which it would rightly take for a chain, or count against the rate limit.
func (r *rig) forget(ctx context.Context, name string) error {
	if r.who != ours {
		return nil
	}
	if err := r.EditPool(ctx, name, func(p *karpv1.NodePool) {
		metav1.SetMetaDataAnnotation(&p.ObjectMeta, v1alpha1.RetryAnnotationKey, "now")
	}); err != nil {
		return err
	}
	return sim.Wait(ctx, "the retry", func() error {
		var pool karpv1.NodePool
		err := r.Client.Get(ctx, client.ObjectKey{Name: name}, &pool)
		return errors.Join(err, lo.Validate(!metav1.HasAnnotation(pool.ObjectMeta, v1alpha1.RetryAnnotationKey), "it has not been taken"))
	})
}

var creationTime = regexp.MustCompile(`"creationTimestamp":"[^"]+"`)

// age makes a machine two hours older, as stock counts no fault from before the node was there, and ours takes a
// new machine's fault for a failed launch.
func (r *rig) age(ctx context.Context, h sim.Host) error {
	const by = 2 * time.Hour
	if err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if err := r.Client.Get(ctx, client.ObjectKeyFromObject(h.NodeClaim), h.NodeClaim); err != nil {
			return err
		}
		for i := range h.NodeClaim.Status.Conditions {
			c := &h.NodeClaim.Status.Conditions[i]
			c.LastTransitionTime = metav1.NewTime(c.LastTransitionTime.Add(-by))
		}
		return r.Client.Status().Update(ctx, h.NodeClaim)
	}); err != nil {
		return err
	}
	for key, created := range map[string]metav1.Time{
		"/registry/minions/" + h.Node.Name: h.Node.CreationTimestamp, "/registry/karpenter.sh/nodeclaims/" + h.NodeClaim.Name: h.NodeClaim.CreationTimestamp,
	} {
		var found struct{ KVs []keyValue }
		if err := etcd(ctx, r.ControlPlane.EtcdURL+"/v3/kv/range", keyValue{Key: []byte(key)}, &found); err != nil || len(found.KVs) != 1 {
			return fmt.Errorf("reading %s from etcd: %d found, %w", key, len(found.KVs), err)
		}
		value := creationTime.ReplaceAll(found.KVs[0].Value, fmt.Appendf(nil, `"creationTimestamp":%q`, created.Add(-by).UTC().Format(time.RFC3339)))
		if err := etcd(ctx, r.ControlPlane.EtcdURL+"/v3/kv/put", keyValue{Key: []byte(key), Value: value}, &struct{}{}); err != nil {
			return err
		}
	}
	return nil
}

type keyValue struct {
	Key   []byte `json:"key"`
	Value []byte `json:"value,omitempty"`
}

func etcd[T any](ctx context.Context, url string, in keyValue, out *T) error {
	body, err := json.Marshal(in)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("etcd answered %s", response.Status)
	}
	return json.NewDecoder(response.Body).Decode(out)
}
