{{- if .Values.webhook.enabled }}
{{- $annotations := .Values.webhook.annotations }}
{{- if .Values.webhook.createCertificate }}
{{- $annotations = merge (dict "repair.karpenter.sh/certificate-for" (printf "karpenter-repair.%s.svc" .Release.Namespace)) $annotations }}
# Each replica of the controller makes a certificate, and adds it to the caBundle.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: karpenter-repair-webhook
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [karpenter-repair]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: karpenter-repair-webhook
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: karpenter-repair-webhook
subjects:
  - kind: ServiceAccount
    name: {{ quote .Values.karpenter.serviceAccount }}
    namespace: {{ quote .Release.Namespace }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: karpenter-repair
  namespace: {{ quote .Release.Namespace }}
spec:
  selector:
    app.kubernetes.io/name: {{ quote .Values.karpenter.name }}
    app.kubernetes.io/instance: {{ quote .Values.karpenter.release }}
  ports:
    - name: https
      port: 443
      targetPort: {{ .Values.webhook.port }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: karpenter-repair
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
webhooks:
  - name: deletions.repair.karpenter.sh
    admissionReviewVersions: [v1]
    # It only takes note, so no deletion may fail for want of it.
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
    clientConfig:
      service:
        name: karpenter-repair
        namespace: {{ quote .Release.Namespace }}
        path: /record-deletion
      {{- if and .Values.webhook.caBundle (not .Values.webhook.createCertificate) }}
      caBundle: {{ b64enc .Values.webhook.caBundle }}
      {{- end }}
    rules:
      - operations: [DELETE]
        apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes]
      - operations: [DELETE]
        apiGroups: [karpenter.sh]
        apiVersions: [v1]
        resources: [nodeclaims, nodepools]
{{- end }}
