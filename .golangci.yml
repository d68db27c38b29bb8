version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocritic
    - gosec
    - misspell
    - nilerr
    - nilnil
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    # The cores are internal/deadlock, hold, primary and protocol. They only decide, so tests can pass the time in.
    # No linter sees go statements and channels; TestCoresHaveNoGoroutineOrChannel does.
    depguard:
      rules:
        cores:
          list-mode: strict # so no network, go-redis, mutex, atomic or randomness
          files: ["**/internal/{deadlock,hold,primary,protocol}/*.go", "!$test"]
          allow:
            - bytes$
            - cmp$
            - context$
            - crypto/sha1$
            - crypto/sha256$
            - encoding/
            - errors$
            - fmt$
            - hash/crc32$
            - io/fs$
            - iter$
            - maps$
            - math$
            - regexp$
            - slices$
            - strconv$
            - strings$
            - time$
            - unicode
            - github.com/reentrant/reentrant/internal/clock$
            - github.com/reentrant/reentrant/internal/errs$
            - github.com/reentrant/reentrant/internal/protocol$
            - github.com/reentrant/reentrant/internal/slot$
        transport:
          list-mode: lax
          files: ["**/internal/transport/*.go", "!$test"]
          deny:
            - pkg: github.com/reentrant/reentrant/internal/hold$
              desc: the transport knows requests and replies, never a hold
            - pkg: github.com/reentrant/reentrant$
              desc: imports run down from the root
    errcheck:
      exclude-functions:
        - (*github.com/reentrant/reentrant.Client).Close # always nil
    forbidigo: # only in the cores; see the exclusions
      analyze-types: true
      forbid:
        - pattern: ^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker|Timer|Ticker)$
          msg: a core has no clock, so pass the time in
        - pattern: ^clock\.(Now|Until|Instant\.Time)$
          msg: a core has no clock, so pass the time in
        - pattern: ^context\.(AfterFunc|With.*|Context\..*)$
          msg: contexts bring timers, goroutines and channels, so leave them to the caller
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      - linters: [forbidigo]
        path-except: ^internal/(deadlock|hold|primary|protocol)/
      - linters: [forbidigo]
        path: _test\.go$
formatters:
  enable:
    - gofmt
    - goimports
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
