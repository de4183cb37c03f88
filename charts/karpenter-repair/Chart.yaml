apiVersion: v2
name: karpenter-repair
description: The CRDs, roles, webhook, alerts and dashboard of karpenter-repair. A companion to the stock Karpenter chart.
type: application
# Older API servers refuse a CRD with selectableFields. The -0 admits versions such as 1.30.4-eks-a737599.
kubeVersion: ">=1.30.0-0"
# Set by `make dist`.
version: 0.0.0
