version: "2"
run:
  build-tags: [e2e, long]
  timeout: 20m
linters:
  default: standard
  enable: [copyloopvar, depguard, errorlint, forbidigo, misspell, nolintlint, revive, unconvert, unparam, usestdlibvars]
  # `make vet` runs go vet itself; a second pass over kOps's dependencies costs minutes.
  disable: [govet]
  settings:
    # Imports run downward only, as docs/contribute/architecture.md shows. A rule is named after a layer, and exempts the folders that may import it.
    depguard:
      rules:
        cli:
          list-mode: lax
          files:
            - $all
            - "!${config-path}/cmd/**"
            - "!${config-path}/internal/cli/*.go"
          deny:
            - {pkg: github.com/kops-karpenter/kops-karpenter/internal/cli, desc: only the main program runs commands}
        cloudup:
          list-mode: lax
          files:
            - $all
            - "!${config-path}/internal/cli/**"
          deny:
            - {pkg: github.com/kops-karpenter/kops-karpenter/upup/pkg, desc: the Client is above all other code}
        wiring:
          list-mode: lax
          files:
            - $all
            - "!${config-path}/internal/cli/**"
            - "!${config-path}/upup/pkg/**"
          deny:
            - {pkg: github.com/kops-karpenter/kops-karpenter/internal/sim, desc: &wiring only cli and cloudup import this}
            - {pkg: github.com/kops-karpenter/kops-karpenter/internal/drivers, desc: *wiring}
            - {pkg: github.com/kops-karpenter/kops-karpenter/internal/migrate, desc: *wiring}
            - {pkg: github.com/kops-karpenter/kops-karpenter/internal/teardown, desc: *wiring}
            - {pkg: github.com/kops-karpenter/kops-karpenter/internal/controller, desc: *wiring}
        operations:
          list-mode: lax
          files:
            - $all
            - "!${config-path}/internal/cli/**"
            - "!${config-path}/upup/pkg/**"
            - "!${config-path}/internal/sim/**"
            - "!${config-path}/internal/migrate/**"
            - "!${config-path}/internal/rollout/**"
          deny:
            - {pkg: github.com/kops-karpenter/kops-karpenter/internal/update, desc: &operations an update and a roll are started from above}
            - {pkg: github.com/kops-karpenter/kops-karpenter/internal/nodes, desc: *operations}
            - {pkg: github.com/kops-karpenter/kops-karpenter/internal/rollout, desc: *operations}
        # The lowest layers list all that they may import.
        pkg:
          list-mode: lax
          files: ["${config-path}/pkg/**", "${config-path}/internal/settings/**", "${config-path}/internal/input/**", "${config-path}/internal/addon/**"]
          allow:
            - github.com/kops-karpenter/kops-karpenter/internal/addon
            - github.com/kops-karpenter/kops-karpenter/internal/api
            - github.com/kops-karpenter/kops-karpenter/internal/fieldpath
            - github.com/kops-karpenter/kops-karpenter/internal/input
            - github.com/kops-karpenter/kops-karpenter/internal/settings
            - github.com/kops-karpenter/kops-karpenter/internal/words
            - github.com/kops-karpenter/kops-karpenter/pkg
            - github.com/kops-karpenter/kops-karpenter/upup/models
          deny: [{pkg: github.com/kops-karpenter/kops-karpenter/, desc: reading and rendering a spec need no driver and no cluster}]
        api:
          list-mode: lax
          files: ["${config-path}/internal/api/**", "${config-path}/internal/fieldpath/**", "${config-path}/internal/words/**", "${config-path}/pkg/finding/**"]
          deny: [{pkg: github.com/kops-karpenter/kops-karpenter/, desc: this package imports nothing of ours}]
        # A cloud's packages and its SDK stay in that cloud's folders.
        clouds:
          list-mode: lax
          files:
            - $all
            - "!${config-path}/internal/cloud/*/**"
            - "!${config-path}/pkg/provider/*/**"
            - "!${config-path}/pkg/nodeidentity/**"
            - "!${config-path}/internal/drivers/**"
          deny:
            - {pkg: github.com/kops-karpenter/kops-karpenter/internal/cloud/, desc: &clouds shared code reaches a cloud through its Driver}
            - {pkg: github.com/kops-karpenter/kops-karpenter/pkg/provider/, desc: *clouds}
            - {pkg: cloud.google.com, desc: *clouds}
            - {pkg: github.com/aws/, desc: *clouds}
            - {pkg: google.golang.org/api, desc: *clouds}
            - {pkg: k8s.io/kops/cloudmock, desc: *clouds}
            - {pkg: k8s.io/kops/pkg/model/aws, desc: *clouds}
            - {pkg: k8s.io/kops/pkg/model/gce, desc: *clouds}
            - {pkg: k8s.io/kops/pkg/nodeidentity/aws, desc: *clouds}
            - {pkg: k8s.io/kops/pkg/nodeidentity/gce, desc: *clouds}
            - {pkg: k8s.io/kops/pkg/resources/aws, desc: *clouds}
            - {pkg: k8s.io/kops/pkg/resources/gce, desc: *clouds}
            - {pkg: k8s.io/kops/upup/pkg/fi/cloudup/aws, desc: *clouds}
            - {pkg: k8s.io/kops/upup/pkg/fi/cloudup/gce, desc: *clouds}
    forbidigo:
      forbid:
        # "GCPe" is left out for debug.SetGCPercent.
        - pattern: AWS|EC2|GCE|GCP($|[^e])|Aws|Ec2|Gce|Gcp|(^|\.)(aws|ec2|gce|gcp)
          msg: shared code names no cloud; ask the Driver
  exclusions:
    presets: [comments, std-error-handling]
    rules:
      - path: _test\.go$|^(hack|tests)/
        linters: [depguard, forbidigo]
      - path: ^(internal/cloud|pkg/provider)/[^/]+/|^pkg/nodeidentity/|^internal/drivers/
        linters: [forbidigo]
      # The released model builders are named after their clouds.
      - path: ^upup/pkg/fi/cloudup/builders\.go$
        text: names no cloud|through its Driver
        linters: [depguard, forbidigo]
      # These stand for kOps's own fields.
      - text: GCEServiceAccount|GCPProvisioningModel|gcpNetworking
        linters: [forbidigo]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
