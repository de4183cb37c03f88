module github.com/karpenter-repair/karpenter-repair/hack/tools/csi-node

go 1.26.11

tool github.com/karpenter-repair/karpenter-repair/hack/tools/csi-node

require (
	github.com/container-storage-interface/spec v1.14.0
	google.golang.org/grpc v1.82.1
	k8s.io/kubelet v0.37.0
)

require (
	golang.org/x/net v0.60.0 // indirect
	golang.org/x/sys v0.48.0 // indirect
	golang.org/x/text v0.42.0 // indirect
	google.golang.org/genproto/googleapis/rpc v0.0.0-20260526163538-3dc84a4a5aaa // indirect
	google.golang.org/protobuf v1.36.12-0.20260120151049-f2248ac996af // indirect
)
