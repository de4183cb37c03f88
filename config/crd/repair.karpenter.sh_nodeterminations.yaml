---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: nodeterminations.repair.karpenter.sh
spec:
  group: repair.karpenter.sh
  names:
    kind: NodeTermination
    listKind: NodeTerminationList
    plural: nodeterminations
    shortNames:
    - nterm
    singular: nodetermination
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.node
      name: Node
      type: string
    - jsonPath: .spec.nodePool
      name: NodePool
      type: string
    - jsonPath: .spec.reason
      name: Reason
      type: string
    - jsonPath: .spec.initiator
      name: Initiator
      type: string
    - jsonPath: .spec.age
      name: Lifetime
      type: string
    - jsonPath: .spec.time
      name: Age
      type: date
    - jsonPath: .spec.probableCause.class
      name: Cause
      priority: 1
      type: string
    - jsonPath: .spec.instanceType
      name: Type
      priority: 1
      type: string
    - jsonPath: .spec.zone
      name: Zone
      priority: 1
      type: string
    - jsonPath: .spec.imageID
      name: Image
      priority: 1
      type: string
    - jsonPath: .spec.detail
      name: Detail
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          NodeTermination records why a node was ended, and outlives it. The controller writes it, and removes it once it is
          old. It has the label karpenter.sh/nodepool.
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
            description: |-
              NodeTerminationSpec is what was known when the node was ended. Only steps, overrides, initiator and probableCause change
              afterwards.
            properties:
              age:
                description: age is how long the machine had existed.
                type: string
              capacityType:
                type: string
              detail:
                description: detail completes the reason.
                type: string
              evidence:
                description: evidence lists the conditions of the Node and NodeClaim
                  that were not well.
                items:
                  description: Evidence is a condition as it stood.
                  properties:
                    message:
                      type: string
                    reason:
                      type: string
                    since:
                      format: date-time
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              imageID:
                type: string
              initiator:
                description: |-
                  initiator is the controller that ended the node. For a deletion from outside it is "external", or the user's
                  name if the webhook is on.
                type: string
              instanceType:
                type: string
              node:
                description: node is unset if the machine never joined.
                type: string
              nodeClaim:
                description: nodeClaim is unset for an orphaned instance.
                type: string
              nodePool:
                type: string
              overrides:
                description: overrides lists up to 250 pods that repair took in spite
                  of a PodDisruptionBudget or do-not-disrupt.
                items:
                  description: Override is a protected pod that repair took all the
                    same.
                  properties:
                    pod:
                      description: pod is its namespace/name.
                      type: string
                    protection:
                      description: protection names what should have kept it.
                      type: string
                    time:
                      format: date-time
                      type: string
                  required:
                  - pod
                  - protection
                  - time
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              podCount:
                description: podCount counts all such pods.
                format: int32
                type: integer
              pods:
                description: pods names, as namespace/name, up to 50 of the node's
                  pods. Those of DaemonSets are left out.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              probableCause:
                description: probableCause is that of the machine's NodeIncident,
                  if it ended during one.
                properties:
                  class:
                    description: CauseClass is a kind of failure. Later versions may
                      add values.
                    type: string
                  excerpts:
                    description: excerpts are the few lines that show it, as plain
                      text with secrets masked.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  summary:
                    description: summary says it in a sentence.
                    type: string
                required:
                - class
                - summary
                type: object
              providerID:
                description: providerID is unset if no instance was launched, as are
                  the four fields after it.
                type: string
              reason:
                description: reason is the first cause. Later versions may add values.
                type: string
              replacements:
                description: replacements names the NodeClaims that were launched
                  in its place, where one was launched for it in particular.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              steps:
                description: steps lists what happened to the machine, oldest first.
                items:
                  description: Step is one moment in a machine's life.
                  properties:
                    name:
                      description: StepName names a step. Later versions may add values.
                      type: string
                    time:
                      format: date-time
                      type: string
                  required:
                  - name
                  - time
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              time:
                description: time is when the node's end was decided.
                format: date-time
                type: string
              zone:
                type: string
            required:
            - reason
            - time
            type: object
        required:
        - spec
        type: object
    selectableFields:
    - jsonPath: .spec.node
    - jsonPath: .spec.nodeClaim
    - jsonPath: .spec.reason
    served: true
    storage: true
    subresources: {}
