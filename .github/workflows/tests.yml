name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    # The linters' findings depend on their versions, so this is the distribution that we develop
    # on. The cluster tests need network namespaces and mounts, and the tests of stacks need ptrace.
    container:
      image: debian:12
      options: --privileged --init --shm-size=2g
    env:
      XDG_CACHE_HOME: /var/cache/tests
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git zstd
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/cache@v4
        with:
          path: |
            /var/cache/tests/ccache
            /var/cache/tests/libaimaster/clang-tidy
          key: results-${{ github.sha }}
          restore-keys: results-
      - run: tests/run
