# What does not fit into .ci/run: every row of every test, the referee's suites and each installation.
name: All tests

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test-all:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    container:
      # The lists of known misses are of this release's compilers and libraries.
      image: debian:12
      # Tests sample with perf_event_open, attach with ptrace and make namespaces.
      options: --privileged --init
    env:
      CI: "true"
      DEBIAN_FRONTEND: noninteractive
    steps:
      - name: Install what the tests' own installer needs
        run: |
          apt-get update -qq
          apt-get install -qq --no-install-recommends \
            bzip2 ca-certificates ccache curl gcc git libc6-dev make python3-dev python3-venv
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      # It brings the Pythons that Debian lacks.
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: make test-all
