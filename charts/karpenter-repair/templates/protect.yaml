{{- /* hack/manifests renders this file too, without Helm: use no function here but quote. */ -}}
{{- if .Values.crds.protect }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: karpenter-repair
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - operations: [UPDATE, DELETE]
        apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        resources: [customresourcedefinitions]
  # Not resourceNames, which the deletion of a whole collection does not match.
  matchConditions:
    - name: karpenter
      expression: oldObject.spec.group in ['karpenter.sh', 'karpenter.k8s.aws']
  variables:
    - name: hadRepair
      expression: oldObject.spec.versions.exists(v, v.?schema.?openAPIV3Schema.?properties.?spec.?properties.?disruption.?properties.?repair.hasValue())
    - name: hasRepair
      expression: object.spec.versions.all(v, v.?schema.?openAPIV3Schema.?properties.?spec.?properties.?disruption.?properties.?repair.hasValue())
  validations:
    - expression: request.operation != 'DELETE'
      reason: Forbidden
      message: >-
        Deleting one of Karpenter's CRDs deletes every object of its kind, and with the NodePools or NodeClaims every
        node. If you mean that, first set crds.protect=false in the release {{ .Release.Namespace }}/{{ .Release.Name }}
        (without Helm, delete the ValidatingAdmissionPolicyBinding karpenter-repair).
    - expression: request.operation != 'UPDATE' || !variables.hadRepair || variables.hasRepair
      reason: Forbidden
      message: >-
        This NodePool CRD lacks spec.disruption.repair, so it would drop every repair block. Stop applying stock
        Karpenter's CRDs (Helm: --skip-crds; Argo CD: skipCrds; Flux: crds: Skip; and no karpenter-crd release). To go
        back to stock, first set crds.protect=false in the release {{ .Release.Namespace }}/{{ .Release.Name }}
        (without Helm, delete the ValidatingAdmissionPolicyBinding karpenter-repair).
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: karpenter-repair
spec:
  policyName: karpenter-repair
  validationActions: [Deny]
{{- end }}
