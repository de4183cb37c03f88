{{- if .Values.webhook.enabled }}
{{- $annotations := .Values.webhook.annotations }}
{{- if .Values.webhook.createCertificate }}
{{- $annotations = merge (dict "cert-manager.io/inject-ca-from" (printf "%s/karpenter-repair" .Release.Namespace)) $annotations }}
# These two need cert-manager. Without it, set webhook.createCertificate=false and supply the Secret.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: karpenter-repair
  namespace: {{ quote .Release.Namespace }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: karpenter-repair
  namespace: {{ quote .Release.Namespace }}
spec:
  secretName: karpenter-repair-tls
  commonName: karpenter-repair
  dnsNames: [{{ printf "karpenter-repair.%s.svc" .Release.Namespace | quote }}]
  # Ten years. It is its own CA, so after a renewal the pods are not trusted until the kubelet updates their volume.
  duration: 87600h0m0s
  issuerRef:
    kind: Issuer
    name: karpenter-repair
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
