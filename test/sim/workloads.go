package sim

import (
	"cmp"
	"context"
	"hash/crc32"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/karpenter-repair/karpenter-repair/test/sim/kubelet"
)

const (
	// Namespace holds every workload.
	Namespace = "default"
	// AppLabel selects a workload's pods; its value is the workload's name.
	AppLabel = "app"
)

// Workload describes the pods of a Deployment, StatefulSet, DaemonSet or Job. Only Name is required.
type Workload struct {
	Name string
	// Replicas defaults to 1.
	Replicas int32
	// Pool keeps the pods to one NodePool.
	Pool string
	// CPU is each pod's request. Default 100m.
	CPU string
	// GPU asks for one GPU.
	GPU bool
	// OnePerNode keeps the pods apart with a host port, which costs both schedulers less than anti-affinity.
	OnePerNode bool
	// Annotations go on the pods: karpenter.sh/do-not-disrupt, for example.
	Annotations map[string]string
	// ZonalVolume ties a StatefulSet's volumes to their first zone, as on EBS.
	ZonalVolume bool
	// LocalVolume puts a StatefulSet's volumes on their machines' own disks. See Fleet.LostVolumes.
	LocalVolume bool
	// Ordered gives a StatefulSet Kubernetes' default policy, OrderedReady: no pod is made while a lower one is down.
	Ordered bool
	// Customize changes anything else about the pods.
	Customize func(*corev1.PodTemplateSpec)
}

func (w Workload) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: Namespace, Name: w.Name}
}

func selector(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{AppLabel: app}}
}

func (w Workload) template() (corev1.PodTemplateSpec, error) {
	cpu, err := resource.ParseQuantity(cmp.Or(w.CPU, "100m"))
	if err != nil {
		return corev1.PodTemplateSpec{}, err
	}
	container := corev1.Container{
		Name: "main", Image: "simulated",
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: cpu}},
	}
	if w.GPU {
		container.Resources.Limits = corev1.ResourceList{kubelet.GPUResource: resource.MustParse("1")}
	}
	if w.OnePerNode {
		port := 1024 + int32(crc32.ChecksumIEEE([]byte(w.Name))%60000)
		container.Ports = []corev1.ContainerPort{{ContainerPort: port, HostPort: port}}
	}
	t := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: selector(w.Name).MatchLabels, Annotations: w.Annotations},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{container}, AutomountServiceAccountToken: new(false)},
	}
	if w.Pool != "" {
		t.Spec.NodeSelector = map[string]string{karpv1.NodePoolLabelKey: w.Pool}
	}
	if w.Customize != nil {
		w.Customize(&t)
	}
	return t, nil
}

// CreateDeployment creates a Deployment.
func (c *Cluster) CreateDeployment(ctx context.Context, w Workload) error {
	template, err := w.template()
	if err != nil {
		return err
	}
	return c.Client.Create(ctx, &appsv1.Deployment{
		ObjectMeta: w.meta(),
		Spec:       appsv1.DeploymentSpec{Replicas: new(cmp.Or(w.Replicas, 1)), Selector: selector(w.Name), Template: template},
	})
}

// ScaleDeployment sets a Deployment's replicas.
func (c *Cluster) ScaleDeployment(ctx context.Context, name string, replicas int32) error {
	d := &appsv1.Deployment{ObjectMeta: Workload{Name: name}.meta()}
	return c.Edit(ctx, d, func() { d.Spec.Replicas = &replicas })
}

// CreateDaemonSet creates a DaemonSet.
func (c *Cluster) CreateDaemonSet(ctx context.Context, w Workload) error {
	template, err := w.template()
	if err != nil {
		return err
	}
	return c.Client.Create(ctx, &appsv1.DaemonSet{ObjectMeta: w.meta(), Spec: appsv1.DaemonSetSpec{Selector: selector(w.Name), Template: template}})
}

// CreateJob creates a Job that runs Replicas pods at once, which never finish by themselves. customize may be nil.
func (c *Cluster) CreateJob(ctx context.Context, w Workload, customize func(*batchv1.JobSpec)) error {
	template, err := w.template()
	if err != nil {
		return err
	}
	template.Spec.RestartPolicy = cmp.Or(template.Spec.RestartPolicy, corev1.RestartPolicyNever)
	replicas := cmp.Or(w.Replicas, 1)
	spec := batchv1.JobSpec{Parallelism: new(replicas), Completions: new(replicas), Template: template}
	if customize != nil {
		customize(&spec)
	}
	return c.Client.Create(ctx, &batchv1.Job{ObjectMeta: w.meta(), Spec: spec})
}

// CreateStatefulSet creates a StatefulSet whose pods have one ReadWriteOnce volume each, and by default start together.
func (c *Cluster) CreateStatefulSet(ctx context.Context, w Workload) error {
	template, err := w.template()
	if err != nil {
		return err
	}
	main := &template.Spec.Containers[0]
	main.VolumeMounts = append(main.VolumeMounts, corev1.VolumeMount{Name: "data", MountPath: "/data"})
	class := kubelet.AnyZoneClass
	switch {
	case w.LocalVolume:
		class = kubelet.LocalClass
	case w.ZonalVolume:
		class = kubelet.ZonalClass
	}
	policy := appsv1.ParallelPodManagement
	if w.Ordered {
		policy = appsv1.OrderedReadyPodManagement
	}
	return c.Client.Create(ctx, &appsv1.StatefulSet{
		ObjectMeta: w.meta(),
		Spec: appsv1.StatefulSetSpec{
			Replicas:            new(cmp.Or(w.Replicas, 1)),
			Selector:            selector(w.Name),
			Template:            template,
			PodManagementPolicy: policy,
			VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{
				ObjectMeta: metav1.ObjectMeta{Name: "data"},
				Spec: corev1.PersistentVolumeClaimSpec{
					StorageClassName: &class,
					AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
					Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
				},
			}},
		},
	})
}

// CreatePDB guards a workload with a PodDisruptionBudget of the same name. With 0 it blocks every eviction.
func (c *Cluster) CreatePDB(ctx context.Context, app string, maxUnavailable int32) error {
	return c.Client.Create(ctx, &policyv1.PodDisruptionBudget{
		ObjectMeta: Workload{Name: app}.meta(),
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: selector(app), MaxUnavailable: new(intstr.FromInt32(maxUnavailable))},
	})
}
