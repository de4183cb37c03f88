apiVersion: v2
name: karpenter-repair
description: The CRDs, roles, webhook, alerts and dashboard of karpenter-repair. A companion to the stock Karpenter chart.
type: application
# Set by `make dist`.
version: 0.0.0
