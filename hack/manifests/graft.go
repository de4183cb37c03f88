package main

import (
	"errors"
	"fmt"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// crd is a CustomResourceDefinition without the status, which a manifest should not carry.
type crd struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              apiextensionsv1.CustomResourceDefinitionSpec `json:"spec"`
}

// graft returns the NodePool CRD with the carrier's repair schema at spec.disruption.repair.
func graft(nodePoolYAML, carrierYAML []byte) ([]byte, error) {
	_, carrierFields, err := parse(carrierYAML)
	if err != nil {
		return nil, fmt.Errorf("reading the repair schema: %w", err)
	}
	repair, ok := carrierFields["repair"]
	if !ok {
		return nil, errors.New("the repair schema has no repair field; run make generate")
	}
	nodePools, fields, err := parse(nodePoolYAML)
	if err != nil {
		return nil, fmt.Errorf("reading upstream's NodePool CRD: %w", err)
	}
	disruption := fields["spec"].Properties["disruption"].Properties
	if disruption == nil {
		return nil, errors.New("upstream's NodePool has no spec.disruption")
	}
	if _, taken := disruption["repair"]; taken {
		return nil, errors.New("upstream's NodePool now has a spec.disruption.repair of its own")
	}
	disruption["repair"] = repair
	return yaml.Marshal(nodePools)
}

// parse returns a CRD and the top-level fields of its only version. It is strict, so that a key that our types do not
// know is an error and is not silently dropped from the output.
func parse(data []byte) (*crd, map[string]apiextensionsv1.JSONSchemaProps, error) {
	var c crd
	if err := yaml.UnmarshalStrict(data, &c); err != nil {
		return nil, nil, err
	}
	versions := c.Spec.Versions
	if len(versions) != 1 || versions[0].Schema == nil || versions[0].Schema.OpenAPIV3Schema == nil {
		return nil, nil, errors.New("want exactly one version, with a schema")
	}
	return &c, versions[0].Schema.OpenAPIV3Schema.Properties, nil
}
