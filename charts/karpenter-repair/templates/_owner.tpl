{{/*
Fails while another Helm release lists the CRD. --take-ownership only relabels it: that release's next upgrade could
still overwrite it, and its uninstall could delete it.
*/}}
{{- define "karpenter-repair.requireNoOtherOwner" }}
  {{- $marks := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" .crd | dig "metadata" "annotations" dict }}
  {{- $name := get $marks "meta.helm.sh/release-name" }}
  {{- $namespace := get $marks "meta.helm.sh/release-namespace" }}
  {{- if and $name $namespace (or (ne $name .release.Name) (ne $namespace .release.Namespace)) }}
    {{- range (lookup "v1" "Secret" $namespace "").items }}
      {{- if and (eq .type "helm.sh/release.v1") (eq (dig "metadata" "labels" "name" "" .) $name) }}
        {{- fail (printf "the release %s/%s still owns %s. Do NOT uninstall it, which deletes its CRDs and with them every node. Make Helm forget it: kubectl delete secret --namespace %s --selector owner=helm,name=%s" $namespace $name $.crd $namespace $name) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
