# What the controller needs beyond the stock chart's roles.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: karpenter-repair
rules:
  - apiGroups: [repair.karpenter.sh]
    resources: [nodeterminations]
    verbs: [get, list, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: karpenter-repair
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: karpenter-repair
subjects:
  - kind: ServiceAccount
    name: karpenter
    namespace: kube-system
