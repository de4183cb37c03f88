package sim

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Daemon names the DaemonSet in SystemNamespace that runs on every node, and is its pods' AppLabel.
const Daemon = "kube-proxy"

// installDaemon creates a DaemonSet that tolerates everything, as kube-proxy's does, and requests nothing.
func (c *Cluster) installDaemon(ctx context.Context) error {
	if c.noDaemon {
		return nil
	}
	set := &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: SystemNamespace, Name: Daemon},
		Spec: appsv1.DaemonSetSpec{Selector: selector(Daemon), Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: selector(Daemon).MatchLabels},
			Spec: corev1.PodSpec{
				Containers:                   []corev1.Container{{Name: "main", Image: "simulated"}},
				PriorityClassName:            "system-node-critical",
				Tolerations:                  []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
				HostNetwork:                  true,
				AutomountServiceAccountToken: new(false),
			},
		}},
	}
	return c.Client.Create(ctx, set)
}
