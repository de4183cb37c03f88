version: "2"

run:
  tests: true
  timeout: 20m

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - exhaustive
    - ginkgolinter
    - gocritic
    - gocyclo
    - misspell
    - nilerr
    - revive
    - unconvert
  settings:
    gocyclo:
      # The most that a function may have, as upstream.
      min-complexity: 11
    exhaustive:
      check: [switch, mapliteral]
      default-signifies-exhaustive: false
      # Only our own sets are closed. Those of Kubernetes, AWS and Go grow without us, and a Key is any name.
      ignore-types: ^(k8s\.io/|sigs\.k8s\.io/|github\.com/aws/|go/|reflect\.|syscall\.|time\.)|/nodepool\.Key$
    depguard:
      rules:
        # Only upstream/ and the wiring know how stock's controllers are put together.
        stock:
          list-mode: lax
          files: ["**/pkg/**", "!**/pkg/internal/upstream/**", "!**/pkg/repair/*.go", "!**/pkg/internal/testutil/**", "!$test"]
          deny:
            - pkg: sigs.k8s.io/karpenter/pkg/controllers
            - pkg: github.com/aws/karpenter-provider-aws/pkg/controllers
        # Only a provider's own package and its program know it. The plugin learns its policies from the controller.
        neutral:
          list-mode: lax
          files: ["**/pkg/**", "!**/pkg/providers/**", "**/cmd/kubectl-repair/*.go", "!$test"]
          deny:
            - pkg: github.com/aws/karpenter-provider-aws
            - pkg: github.com/karpenter-repair/karpenter-repair/pkg/providers
        # Decisions, and what they are made from, do no I/O.
        pure:
          list-mode: lax
          files: ["**/pkg/internal/decide/**", "**/pkg/internal/machine/*.go", "**/pkg/internal/nodepool/*.go", "!$test"]
          deny:
            - pkg: sigs.k8s.io/controller-runtime
            - pkg: k8s.io/client-go
            - pkg: github.com/karpenter-repair/karpenter-repair/pkg/internal/util/kube
            - pkg: github.com/karpenter-repair/karpenter-repair/pkg/internal/machine/lookup
            - pkg: github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool/registry
        # From here on, each layer names all that it may import of ours.
        util:
          list-mode: lax
          files: ["**/pkg/internal/util/**", "!$test"]
          allow:
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/util
          deny:
            - pkg: github.com/karpenter-repair/karpenter-repair/pkg/internal/
        objects:
          list-mode: lax
          files: ["**/pkg/internal/machine/**", "**/pkg/internal/nodepool/**", "!**/pkg/internal/machine/lookup/**", "!$test"]
          allow:
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/util
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/machine
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool
          deny:
            - pkg: github.com/karpenter-repair/karpenter-repair/pkg/internal/
        # lookup gathers what decide asks for.
        decide:
          list-mode: lax
          files: ["**/pkg/internal/decide/**", "**/pkg/internal/machine/lookup/**", "!$test"]
          allow:
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/util
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/machine
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/decide
          deny:
            - pkg: github.com/karpenter-repair/karpenter-repair/pkg/internal/
        records:
          list-mode: lax
          files: ["**/pkg/internal/records/**", "!$test"]
          allow:
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/util
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/machine
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/decide
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/records
          deny:
            - pkg: github.com/karpenter-repair/karpenter-repair/pkg/internal/
        upstream:
          list-mode: lax
          files: ["**/pkg/internal/upstream/**", "!$test"]
          allow:
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/util
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/machine
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/decide
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream
          deny:
            - pkg: github.com/karpenter-repair/karpenter-repair/pkg/internal/
        controllers:
          list-mode: lax
          files: ["**/pkg/internal/controllers/**", "**/pkg/internal/detect/**", "!$test"]
          allow:
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/util
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/machine
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/decide
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/records
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/upstream
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/controllers
          deny:
            - pkg: github.com/karpenter-repair/karpenter-repair/pkg/internal/
        cli:
          list-mode: lax
          files: ["**/pkg/internal/cli/**", "!$test"]
          allow:
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/util
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/machine
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/nodepool
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/decide
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/records/record
            - github.com/karpenter-repair/karpenter-repair/pkg/internal/cli
          deny:
            - pkg: github.com/karpenter-repair/karpenter-repair/pkg/internal/
        # The API, the providers and the programs use only what any other module could.
        public:
          list-mode: lax
          files: ["**/pkg/apis/**", "**/pkg/fencing/**", "**/pkg/providers/**", "**/cmd/controller*/*.go", "**/cmd/kubectl-repair/*.go", "!$test"]
          deny:
            - pkg: github.com/karpenter-repair/karpenter-repair/pkg/internal/
        # Fixtures stay out of the product.
        fixtures:
          list-mode: lax
          files: ["**/pkg/**", "!**/pkg/internal/testutil/**", "!$test"]
          deny:
            - pkg: github.com/karpenter-repair/karpenter-repair/pkg/internal/testutil
            - pkg: github.com/karpenter-repair/karpenter-repair/test
  exclusions:
    # Errors from Close, Remove and printing, which nobody can act on.
    presets: [std-error-handling]
    rules:
      # Ginkgo and Gomega are meant to be dot-imported.
      - path: (_test\.go$|^test/)
        linters: [revive, staticcheck]
        text: (dot-imports|ST1001)
      # The limit is for the product. A simulator or a table of cases is as branched as what it stands for.
      - path: (_test\.go$|^test/|^hack/|/testutil/)
        linters: [gocyclo]
      # A test picks the cases that it is about.
      - path: (_test\.go$|^test/)
        linters: [exhaustive]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/karpenter-repair/karpenter-repair]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
