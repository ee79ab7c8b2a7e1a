name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.15"]
    # Debian, because Ubuntu has Chromium only as a snap. The tests of `stacks` need ptrace.
    container:
      image: python:${{ matrix.python }}-bookworm
      options: --init --cap-add SYS_PTRACE
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      # The checkout belongs to the runner's user, and a test installs from its git URL.
      - run: git config --global --add safe.directory '*'
      - run: .ci/run
