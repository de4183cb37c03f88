{{- if .Values.alerts.enabled }}
{{- $group := first (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $rules := list }}
{{- $unknown := .Values.alerts.disabled }}
{{- range $rule := $group.rules }}
  {{- $unknown = without $unknown $rule.alert }}
  {{- with $.Values.alerts.runbookURL }}
    {{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" . (lower $rule.alert)) }}
  {{- end }}
  {{- if not (has $rule.alert $.Values.alerts.disabled) }}
    {{- $rules = append $rules $rule }}
  {{- end }}
{{- end }}
{{- with $unknown }}
  {{- fail (printf "alerts.disabled: there is no alert named %s" (join " or " .)) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: karpenter-repair
  namespace: {{ quote .Release.Namespace }}
  {{- with .Values.alerts.labels }}
  labels:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  groups:
    - name: {{ $group.name }}
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
