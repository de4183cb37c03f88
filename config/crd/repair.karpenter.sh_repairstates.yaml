---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: repairstates.repair.karpenter.sh
spec:
  group: repair.karpenter.sh
  names:
    kind: RepairState
    listKind: RepairStateList
    plural: repairstates
    singular: repairstate
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          RepairState is what the controller must remember of the NodePool of the same name. It lies outside the NodePool so
          that replacing or deleting the pool cannot erase it. Only the controller writes it, and removes it once neither the
          pool nor any of its machines exists. Its contents are no API.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: RepairStateSpec has no schema below its fields, so that an
              older CRD drops nothing that a newer controller stores.
            properties:
              nodePool:
                description: NodePool is the pool as it was last seen. Its machines
                  keep that policy after the pool is deleted.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              state:
                description: State is what the pool has learned from machines that
                  may no longer exist.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - nodePool
            - state
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
