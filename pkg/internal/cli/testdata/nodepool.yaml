apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: default
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: pool
spec:
  template:
    spec:
      nodeClassRef:
        group: karpenter.k8s.aws
        kind: EC2NodeClass
        name: default
      requirements: []
  disruption:
    consolidateAfter: 1m
    repair:
      mode: Enabled
      stormThreshold: 100%
      policies:
        - conditionType: Ready
          conditionStatus: "False"
          toleration: 30s
