name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        kubernetes: ["1.29", "1.34"]
    env:
      K8S: ${{ matrix.kubernetes }}
    steps:
      - uses: actions/checkout@v4
      # A newer clippy has new lints, which should not fail an unrelated change.
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup override set 1.95
      - run: .ci/run
