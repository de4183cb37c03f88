//go:build linux

// Command csi-node is the node side of the simulated CSI driver, for real kubelets. A volume is a folder that every
// machine can reach, and nothing here keeps it to one of them: that is up to Kubernetes, and to repair.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

type plugin struct {
	csi.UnimplementedNodeServer
	registration.UnimplementedRegistrationServer
	driver, instance, volumes, socket string
}

func main() {
	p := &plugin{}
	flag.StringVar(&p.driver, "driver", "", "the driver's name")
	flag.StringVar(&p.instance, "instance", "", "this machine's id")
	flag.StringVar(&p.volumes, "volumes", "", "the folder that holds a folder for each volume")
	flag.StringVar(&p.socket, "socket", "", "where to listen, in the kubelet's plugins_registry")
	flag.Parse()
	listener, err := net.Listen("unix", p.socket)
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer()
	csi.RegisterNodeServer(server, p)
	registration.RegisterRegistrationServer(server, p)
	log.Fatal(server.Serve(listener))
}

func (p *plugin) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: p.driver, SupportedVersions: []string{"1.0.0"}}, nil
}

func (*plugin) NotifyRegistrationStatus(context.Context, *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	return &registration.RegistrationStatusResponse{}, nil
}

func (p *plugin) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: p.instance}, nil
}

func (*plugin) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{}, nil
}

func (p *plugin) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	if err := errors.Join(unmount(r.GetTargetPath()), os.MkdirAll(r.GetTargetPath(), 0o750)); err != nil {
		return nil, err
	}
	return &csi.NodePublishVolumeResponse{}, syscall.Mount(filepath.Join(p.volumes, r.GetVolumeId()), r.GetTargetPath(), "", syscall.MS_BIND, "")
}

func (*plugin) NodeUnpublishVolume(_ context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	return &csi.NodeUnpublishVolumeResponse{}, unmount(r.GetTargetPath())
}

// unmount succeeds if nothing is mounted there, since the kubelet may repeat any call.
func unmount(path string) error {
	if err := syscall.Unmount(path, 0); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, syscall.ENOENT) {
		return err
	}
	return nil
}
