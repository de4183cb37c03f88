---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: repairpauses.repair.karpenter.sh
spec:
  group: repair.karpenter.sh
  names:
    kind: RepairPause
    listKind: RepairPauseList
    plural: repairpauses
    singular: repairpause
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodePool
      name: NodePool
      type: string
    - jsonPath: .spec.by
      name: By
      type: string
    - jsonPath: .spec.until
      name: Until
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.reason
      name: Reason
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          RepairPause holds all repair in the cluster, or in one NodePool, for as long as it exists and has not expired. It lies
          outside the NodePool so that applying the pool again cannot undo it.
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
            description: RepairPauseSpec says what is paused, and why.
            properties:
              by:
                description: By is who paused repair, as they gave it. The API server's
                  audit log is the proof.
                maxLength: 200
                type: string
              nodePool:
                description: NodePool is the pool that is paused. Without it every
                  pool is, those created later included.
                maxLength: 253
                type: string
              reason:
                description: Reason is for whoever finds the pause.
                maxLength: 200
                minLength: 1
                type: string
              since:
                description: Since is when it was set. Without it, that is when the
                  object was created.
                format: date-time
                pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)$
                type: string
              until:
                description: Until is when the pause expires. Without it the pause
                  lasts until it is deleted.
                format: date-time
                pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)$
                type: string
            required:
            - reason
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
