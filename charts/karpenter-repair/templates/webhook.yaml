{{- if .Values.webhook.enabled }}
{{- $caBundle := .Values.webhook.caBundle | b64enc }}
{{- if .Values.webhook.createCertificate }}
{{- /* An upgrade keeps the certificate, as a new one would reach the pods a minute after the API server. */}}
{{- $tls := (lookup "v1" "Secret" .Release.Namespace "karpenter-repair-tls").data }}
{{- if not $tls }}
  {{- $host := printf "karpenter-repair.%s.svc" .Release.Namespace }}
  {{- $ca := genCA "karpenter-repair" 3650 }}
  {{- $pair := genSignedCert "karpenter-repair" nil (list $host) 3650 $ca }}
  {{- $tls = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) }}
{{- end }}
{{- $caBundle = get $tls "ca.crt" }}
apiVersion: v1
kind: Secret
metadata:
  name: karpenter-repair-tls
  namespace: {{ quote .Release.Namespace }}
type: kubernetes.io/tls
data:
  {{- toYaml $tls | nindent 2 }}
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
  {{- with .Values.webhook.annotations }}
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
      {{- with $caBundle }}
      caBundle: {{ . }}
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
