package sim

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/metadata"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// builtIn lists the built-in resources that Reset empties, owners before what they own.
var builtIn = []string{
	"validatingwebhookconfigurations.v1.admissionregistration.k8s.io",
	"mutatingwebhookconfigurations.v1.admissionregistration.k8s.io",
	"validatingadmissionpolicybindings.v1.admissionregistration.k8s.io",
	"validatingadmissionpolicies.v1.admissionregistration.k8s.io",
	"deployments.v1.apps", "statefulsets.v1.apps", "daemonsets.v1.apps", "replicasets.v1.apps", "controllerrevisions.v1.apps",
	"jobs.v1.batch", "poddisruptionbudgets.v1.policy", "pods.v1.", "nodes.v1.",
	"persistentvolumeclaims.v1.", "persistentvolumes.v1.", "volumeattachments.v1.storage.k8s.io", "csinodes.v1.storage.k8s.io",
	"leases.v1.coordination.k8s.io", "configmaps.v1.", "events.v1.",
}

// Reset returns the cluster to how Start left it, so that one control plane serves many tests. It kills the
// controllers, forgets machines, faults, violations and the journal, and deletes workloads, nodes, volumes, events and
// custom resources. Changes to CRDs and RBAC stay.
func (c *Cluster) Reset(ctx context.Context) error {
	c.dropControllers()
	c.EC2.Reset()
	c.ResetNames()
	c.Fleet.Reset()
	if err := errors.Join(c.ControlPlane.StartAPIServer(ctx), c.StartCloudController()); err != nil {
		return err
	}
	api, resources, err := c.resources(ctx)
	if err != nil {
		return err
	}
	// The controller manager replaces some of what goes, so sweep until a pass finds nothing.
	err = Wait(ctx, "the cluster to empty", func() error {
		var errs []error
		for _, resource := range resources {
			if found, err := c.sweep(ctx, api.Resource(resource)); err != nil || found > 0 {
				errs = append(errs, err, fmt.Errorf("found %d %s", found, resource.Resource))
			}
		}
		return errors.Join(errs...)
	})
	c.Journal.Reset()
	if err != nil {
		return err
	}
	// A new one each time: one whose pods were swept from under it can wait minutes for a pod that it expects.
	return c.installDaemon(ctx)
}

// sweep deletes the objects of one resource that are not in the baseline, and says how many there were.
func (c *Cluster) sweep(ctx context.Context, api metadata.Getter) (int, error) {
	list, err := api.List(ctx, metav1.ListOptions{})
	if err != nil {
		return 0, err
	}
	found, errs := 0, make([]error, len(list.Items))
	slots := make(chan struct{}, 16)
	var wg sync.WaitGroup
	for n, item := range list.Items {
		if c.baseline.Has(item.UID) {
			continue
		}
		found++
		slots <- struct{}{}
		wg.Go(func() {
			defer func() { <-slots }()
			errs[n] = client.IgnoreNotFound(remove(ctx, api.Namespace(item.Namespace), item.ObjectMeta))
		})
	}
	wg.Wait()
	return found, errors.Join(errs...)
}

// remove deletes first, since finalizers cannot be put back on an object that is being deleted.
func remove(ctx context.Context, api metadata.ResourceInterface, obj metav1.ObjectMeta) error {
	err := api.Delete(ctx, obj.Name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)),
		PropagationPolicy:  new(metav1.DeletePropagationBackground),
	})
	if err == nil && len(obj.Finalizers) > 0 {
		_, err = api.Patch(ctx, obj.Name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
	}
	return err
}

func (c *Cluster) recordBaseline(ctx context.Context) error {
	api, resources, err := c.resources(ctx)
	if err != nil {
		return err
	}
	c.baseline = sets.New[types.UID]()
	for _, resource := range resources[:len(builtIn)] {
		list, err := api.Resource(resource).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, item := range list.Items {
			c.baseline.Insert(item.UID)
		}
	}
	return nil
}

// resources returns the built-in resources and then every custom one.
func (c *Cluster) resources(ctx context.Context) (metadata.Interface, []schema.GroupVersionResource, error) {
	api, err := metadata.NewForConfig(c.ControlPlane.Config)
	if err != nil {
		return nil, nil, err
	}
	var resources []schema.GroupVersionResource
	for _, name := range builtIn {
		resource, _ := schema.ParseResourceArg(name)
		resources = append(resources, *resource)
	}
	crds, err := api.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}).
		List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, nil, err
	}
	for _, crd := range crds.Items {
		plural, group, _ := strings.Cut(crd.Name, ".")
		var resource schema.GroupVersionResource
		// Discovery lags a moment behind a new CRD.
		if err := Wait(ctx, "discovery of "+crd.Name, func() (err error) {
			resource, err = c.Client.RESTMapper().ResourceFor(schema.GroupVersionResource{Group: group, Resource: plural})
			return err
		}); err != nil {
			return nil, nil, err
		}
		resources = append(resources, resource)
	}
	return api, resources, nil
}
