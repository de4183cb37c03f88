{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: karpenter-repair-dashboard
  namespace: {{ quote .Release.Namespace }}
  {{- with .Values.dashboard.labels }}
  labels:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  karpenter-repair.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
