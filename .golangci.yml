version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - misspell
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: error-strings
        - name: indent-error-flow
        - name: receiver-naming
        - name: use-any
        - name: var-naming
    # What each part of the layout may import. Tests may import anything.
    depguard:
      rules:
        core:
          list-mode: strict
          files: ["**/core/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/tierlock/tierlock/core/internal
            - go.opentelemetry.io/otel/metric$
            - go.opentelemetry.io/otel/trace$
          deny:
            - pkg: github.com/tierlock/tierlock/core/internal/testrig
        # The packages under core know neither core nor each other, only the leaves below.
        keylock:
          list-mode: strict
          files: ["**/core/internal/keylock/*.go", "**/core/internal/rwqueue/*.go", "**/core/internal/lease/*.go", "!$test"]
          allow:
            - errors$
            - fmt$
            - iter$
            - math$
            - slices$
            - time$
            - github.com/tierlock/tierlock/core/internal/errs$
            - github.com/tierlock/tierlock/core/internal/lease$
            - github.com/tierlock/tierlock/core/internal/rwqueue$
        admission:
          list-mode: strict
          files: ["**/core/internal/admission/*.go", "!$test"]
          allow: [time$]
        once:
          list-mode: strict
          files: ["**/core/internal/once/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/tierlock/tierlock/core/internal/errs$
            - github.com/tierlock/tierlock/core/internal/lease$
            - github.com/tierlock/tierlock/core/internal/pool$
            - github.com/tierlock/tierlock/core/internal/record$
            - github.com/tierlock/tierlock/core/internal/tasks$
        retry:
          list-mode: strict
          files: ["**/core/internal/retry/*.go", "!$test"]
          allow: [$gostd, github.com/tierlock/tierlock/core/internal/errs$, github.com/tierlock/tierlock/core/internal/tasks$]
        telemetry:
          list-mode: strict
          files: ["**/core/internal/telemetry/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/tierlock/tierlock/core/internal/errs$
            - github.com/tierlock/tierlock/core/internal/lease$
            - github.com/tierlock/tierlock/core/internal/quietlog$
            - go.opentelemetry.io/otel$
            - go.opentelemetry.io/otel/attribute
            - go.opentelemetry.io/otel/codes
            - go.opentelemetry.io/otel/metric
            - go.opentelemetry.io/otel/trace
        memstore:
          list-mode: strict
          files: ["**/core/internal/memstore/*.go", "!$test"]
          allow: [$gostd, github.com/tierlock/tierlock/core/internal/record$, github.com/tierlock/tierlock/core/internal/rwqueue$]
        hooks:
          list-mode: strict
          files: ["**/core/internal/hooks/*.go", "!$test"]
          allow: [$gostd, github.com/tierlock/tierlock/core/internal/lease$, go.opentelemetry.io/otel/trace$]
        leaves:
          list-mode: strict
          files:
            - "**/core/internal/errs/*.go"
            - "**/core/internal/pool/*.go"
            - "**/core/internal/quietlog/*.go"
            - "**/core/internal/record/*.go"
            - "**/core/internal/tasks/*.go"
            - "!$test"
          allow: [$gostd, github.com/dgraph-io/ristretto/v2$]
        batch:
          list-mode: strict
          files: ["**/core/batch/*.go", "!$test"]
          allow: [$gostd, github.com/tierlock/tierlock/core$, github.com/tierlock/tierlock/core/internal/hooks$]
        redislease:
          list-mode: strict
          files: ["**/core/redislease/**", "!$test"]
          allow: [$gostd, github.com/tierlock/tierlock/core$, github.com/redis/go-redis/v9]
        etcdlease:
          list-mode: strict
          files: ["**/core/etcdlease/**", "!$test"]
          allow: [$gostd, github.com/tierlock/tierlock/core$, go.etcd.io/etcd]
        zklease:
          list-mode: strict
          files: ["**/core/zklease/**", "!$test"]
          allow: [$gostd, github.com/tierlock/tierlock/core$, github.com/go-zookeeper/zk]
        sqllease:
          list-mode: strict
          files: ["**/core/sqllease/*.go", "!$test"]
          allow: [$gostd, github.com/tierlock/tierlock/core$]
        locktest:
          list-mode: strict
          files: ["**/core/locktest/**", "!$test"]
          allow: [$gostd, github.com/tierlock/tierlock/core$]
        backendtest:
          list-mode: strict
          files: ["**/core/backendtest/**", "!$test"]
          allow: [$gostd, github.com/tierlock/tierlock/core$, github.com/tierlock/tierlock/core/batch$]
        middleware:
          list-mode: strict
          files: ["**/middleware/*.go", "!$test"]
          allow: [$gostd, github.com/tierlock/tierlock/core$]
        adaptertest:
          list-mode: strict
          files: ["**/middleware/adaptertest/**", "**/middleware/internal/**", "!$test"]
          allow: [$gostd, github.com/tierlock/tierlock/core$, github.com/tierlock/tierlock/middleware]
        httplock:
          list-mode: strict
          files: ["**/httplock/**", "!$test"]
          allow: [$gostd, github.com/tierlock/tierlock/core$, github.com/tierlock/tierlock/middleware, github.com/go-chi/chi/v5$]
        ginlock:
          list-mode: strict
          files: ["**/ginlock/**", "!$test"]
          allow: [$gostd, github.com/tierlock/tierlock/core$, github.com/tierlock/tierlock/middleware, github.com/gin-gonic/gin]
        echolock:
          list-mode: strict
          files: ["**/echolock/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/tierlock/tierlock/core$
            - github.com/tierlock/tierlock/echolock/internal
            - github.com/tierlock/tierlock/middleware$
            - github.com/labstack/echo/v4$
        echolock-v5:
          list-mode: strict
          files: ["**/echolock/v5/**", "!$test"]
          allow:
            - $gostd
            - github.com/tierlock/tierlock/core$
            - github.com/tierlock/tierlock/echolock/internal
            - github.com/tierlock/tierlock/middleware$
            - github.com/labstack/echo/v5$
        echolock-shared:
          list-mode: strict
          files: ["**/echolock/internal/**", "!$test"]
          allow: [$gostd, github.com/tierlock/tierlock/middleware$]
  exclusions:
    presets:
      - std-error-handling
    rules:
      - path: example_test\.go|examples/recipes/
        linters: [errcheck]
        source: defer \w+\.Unlock\(\)

formatters:
  enable:
    - gofmt
