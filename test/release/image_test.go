package release_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
)

// ociDocument has the fields that we read of an index, a manifest and a configuration.
type ociDocument struct {
	Manifests, Layers []struct{ Digest string }
	Config            struct {
		Digest, User string
		Entrypoint   []string
	}
}

// unpack reads the image with tar alone, and so shares no code with what wrote it.
func unpack(archive string) (rootFS string, config ociDocument) {
	GinkgoHelper()
	layout, rootFS := GinkgoT().TempDir(), GinkgoT().TempDir()
	offline().run(fmt.Sprintf("tar -xf %q -C %q", archive, layout))
	blob := func(digest string) string { return layout + "/blobs/" + strings.Replace(digest, ":", "/", 1) }
	load := func(path string) (document ociDocument) {
		do(json.Unmarshal([]byte(read(path)), &document))
		return document
	}
	index := load(blob(load(layout + "/index.json").Manifests[0].Digest))
	manifest := load(blob(index.Manifests[0].Digest))
	for _, layer := range manifest.Layers {
		offline().run(fmt.Sprintf("tar -xzf %q -C %q", blob(layer.Digest), rootFS))
	}
	return rootFS, load(blob(manifest.Config.Digest))
}

// confined returns a program that runs the entrypoint as the image's user, who can write nowhere, with only the image's
// files in sight. Where that is not allowed, it returns the entrypoint itself.
func confined(rootFS string, image ociDocument) string {
	GinkgoHelper()
	do(os.Chmod(rootFS, 0o755))
	chroot := fmt.Sprintf("chroot --userspec=%s %q %s", image.Config.User, rootFS, image.Config.Entrypoint[0])
	if _, err := offline().try("chroot --userspec=" + image.Config.User + " / true"); err != nil {
		AddReportEntry("chroot is not allowed, so the controller runs unconfined")
		return rootFS + image.Config.Entrypoint[0]
	}
	script := filepath.Join(GinkgoT().TempDir(), "controller")
	do(os.WriteFile(script, fmt.Appendf(nil, "#!/bin/sh\nexport PATH=%q\ninstall -m 644 \"$KUBECONFIG\" %q/kubeconfig\nKUBECONFIG=/kubeconfig HOME=/nonexistent exec %s\n",
		os.Getenv("PATH"), rootFS, chroot), 0o700))
	return script
}

var _ = Describe("The image", func() {
	It("repairs a dead node, and exports all that the alerts and the dashboard ask for", func() {
		dir := root + "/.tools/test-image"
		Expect(dir+"/image.tar").To(BeARegularFile(), "run make test-image")
		rootFS, image := unpack(dir + "/image.tar")
		Expect(image.Config.User).To(Equal("65532:65532"))
		Expect(read(rootFS + "/etc/ssl/certs/ca-certificates.crt")).To(HavePrefix("-----BEGIN CERTIFICATE-----"))
		for _, licence := range []string{"go/LICENSE", "sigs.k8s.io/karpenter/LICENSE", "github.com/aws/karpenter-provider-aws/NOTICE", "github.com/karpenter-repair/karpenter-repair/LICENSE"} {
			Expect(rootFS + "/usr/share/licenses/" + licence).To(BeARegularFile())
		}
		if runtime.GOOS != "linux" {
			Skip("the image's binary runs only on Linux")
		}

		_, controller := repairDeadNode(confined(rootFS, image))
		expectQueriesAnswered(controller)
		tag := strings.TrimPrefix(lo.FirstOrEmpty(strings.Fields(read(dir+"/image.env"))), "TAG=")
		Expect(tag).To(MatchRegexp(`^\d+\.\d+\.\d+-repair\..`))
		Expect(must(controller.Metrics(ctx)).Sum("karpenter_build_info", map[string]string{"version": tag})).To(Equal(1.0))
	})
})
