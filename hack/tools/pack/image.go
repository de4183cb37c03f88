package main

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

const (
	controllerPath = "usr/local/bin/controller"
	rootsPath      = "etc/ssl/certs/ca-certificates.crt"
	licencesPath   = "usr/share/licenses"

	rootsNotice = "/" + rootsPath + " is Mozilla's NSS trust store (MPL-2.0), as published in golang.org/x/crypto/x509roots/fallback.\n"
)

var validTag = regexp.MustCompile(`^\w[\w.-]{0,127}$`)

// writeImage writes image.tar, an OCI layout, and image.env, which names it. It pushes if there is a repository.
func writeImage(out, tag, repository string, programs []program) error {
	if !validTag.MatchString(tag) {
		return fmt.Errorf("%q cannot be an image's tag: use letters, digits, dots, dashes and underscores in VERSION", tag)
	}
	index := mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	for _, p := range programs {
		image, err := imageOf(p, tag)
		if err != nil {
			return err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: p.os, Architecture: p.arch}}})
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	if err := saveLayout(filepath.Join(out, "image.tar"), tag, index); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(out, "image.env"), fmt.Appendf(nil, "TAG=%s\nDIGEST=%s\n", tag, digest), 0o644); err != nil {
		return err
	}
	fmt.Printf("Wrote %s: %s@%s\n", filepath.Join(out, "image.tar"), tag, digest)
	if repository == "" {
		return nil
	}
	return push(repository, tag, index)
}

func push(repository, tag string, artifact remote.Taggable) error {
	// Strict, so that a name without a host does not go to a default registry.
	target, err := name.NewRepository(repository, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("REPOSITORY must be host/path, with no tag: %w", err)
	}
	if err := remote.Push(target.Tag(tag), artifact, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("pushing to %s: %w", target, err)
	}
	fmt.Println("Pushed", target.Tag(tag))
	return nil
}

func imageOf(p program, version string) (v1.Image, error) {
	if p.os != "linux" {
		return nil, fmt.Errorf("an image's platform must be linux, not %s/%s", p.os, p.arch)
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: p.os, Architecture: p.arch, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{
		// The stock chart sets no command, and demands this user.
		Entrypoint: []string{"/" + controllerPath},
		User:       "65532:65532",
		Env:        []string{"PATH=/usr/local/bin", "SSL_CERT_FILE=/" + rootsPath},
		Labels: map[string]string{
			"org.opencontainers.image.title":    "karpenter-repair",
			"org.opencontainers.image.version":  version,
			"org.opencontainers.image.licenses": "Apache-2.0",
		},
	}})
	if err != nil {
		return nil, err
	}
	image = mutate.ConfigMediaType(mutate.MediaType(image, types.OCIManifestSchema1), types.OCIConfigJSON)
	// What seldom changes comes first, so that nodes can keep those layers over an upgrade.
	for _, files := range []tree{base(), p.licences.under(licencesPath), {controllerPath: p.binary}} {
		data, err := files.tarGzip()
		if err != nil {
			return nil, err
		}
		layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }, tarball.WithMediaType(types.OCILayer))
		if err != nil {
			return nil, err
		}
		if image, err = mutate.AppendLayers(image, layer); err != nil {
			return nil, err
		}
	}
	return image, nil
}

func base() tree {
	var roots []byte
	for root := range bundle.Roots() {
		// PEM cannot say that a root is distrusted after some date, so such a root is left out.
		if root.Constraint == nil {
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return tree{
		rootsPath:                                {data: roots},
		licencesPath + "/ca-certificates/NOTICE": {data: []byte(rootsNotice)},
		"etc/passwd":                             {data: []byte("nonroot:x:65532:65532::/nonexistent:/sbin/nologin\n")},
		"etc/group":                              {data: []byte("nonroot:x:65532:\n")},
	}
}

func saveLayout(to, tag string, index v1.ImageIndex) error {
	dir, err := os.MkdirTemp("", "pack-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	root, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	if err := root.AppendIndex(index, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": tag})); err != nil {
		return err
	}
	files, err := readTree(dir)
	if err != nil {
		return err
	}
	var archive bytes.Buffer
	if err := files.writeTar(&archive); err != nil {
		return err
	}
	return os.WriteFile(to, archive.Bytes(), 0o644)
}
