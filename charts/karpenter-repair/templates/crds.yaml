{{- if not (.Files.Glob "files/crds/repair/*") }}
  {{- fail "this is the chart's source, which has no CRDs: run `make manifests` and install dist/chart" }}
{{- end }}
{{- range $path, $_ := .Files.Glob (ternary "files/crds/*/*" "files/crds/repair/*" .Values.crds.stock) }}
  {{- $crd := $.Files.Get $path | fromYaml }}
  {{- /* Deleting the NodePool CRD would delete every NodePool, and with them every node. */}}
  {{- $_ := set $crd.metadata "annotations" (merge (dict "helm.sh/resource-policy" "keep") (default dict $.Values.crds.annotations) (default dict $crd.metadata.annotations)) }}
---
{{ toYaml $crd }}
{{- end }}
