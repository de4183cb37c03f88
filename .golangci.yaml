version: "2"

run:
  tests: true
  timeout: 20m

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - ginkgolinter
    - gocritic
    - misspell
    - nilerr
    - revive
    - unconvert
  exclusions:
    # Errors from Close, Remove and printing, which nobody can act on.
    presets: [std-error-handling]
    rules:
      # Ginkgo and Gomega are meant to be dot-imported.
      - path: (_test\.go$|^test/)
        linters: [revive, staticcheck]
        text: (dot-imports|ST1001)

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/karpenter-repair/karpenter-repair]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
