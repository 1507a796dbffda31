name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  name:
    runs-on: ubuntu-latest
    outputs:
      image: ${{ steps.image.outputs.name }}
    steps:
      - uses: actions/checkout@v4
      - run: make dist-check TAG="$GITHUB_REF_NAME"
      # The registry that belongs to this GitHub, under this repository's name.
      - id: image
        run: |
          host=${GITHUB_SERVER_URL#https://}
          if [ "$host" = github.com ]; then registry=ghcr.io; else registry=containers.$host; fi
          echo "name=$registry/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME" >> "$GITHUB_OUTPUT"

  test:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup override set 1.95
      - run: .ci/run

  build:
    needs: [name, test]
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, triple: x86_64-unknown-linux-gnu, arch: amd64}
          - {runner: ubuntu-24.04-arm, triple: aarch64-unknown-linux-gnu, arch: arm64}
          - {runner: macos-latest, triple: x86_64-apple-darwin}
          - {runner: macos-latest, triple: aarch64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    env:
      IMAGE: ${{ needs.name.outputs.image }}
      TRIPLE: ${{ matrix.triple }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal --target "$TRIPLE" && rustup override set 1.95
      - run: make dist-cli
      - if: matrix.arch
        env:
          TOKEN: ${{ github.token }}
          ARCH: ${{ matrix.arch }}
        run: |
          docker login "${IMAGE%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          DECANT_RELEASE_IMAGE="$IMAGE" make push BUILDER=docker IMAGE="$IMAGE-$ARCH"
      - if: matrix.arch == 'amd64'
        run: make dist-install
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.triple }}
          path: target/dist/

  publish:
    needs: [name, build]
    permissions:
      contents: write
      packages: write
    runs-on: ubuntu-latest
    env:
      IMAGE: ${{ needs.name.outputs.image }}
      GH_TOKEN: ${{ github.token }}
      HOMEPAGE: ${{ github.server_url }}/${{ github.repository }}
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - uses: anchore/sbom-action/download-syft@v0
      - uses: actions/download-artifact@v4
        with:
          path: target/dist/
          merge-multiple: true
      - run: make dist-chart dist-sbom dist-krew dist-checksums DOWNLOADS="$HOMEPAGE/releases/download/$GITHUB_REF_NAME"
      - run: |
          docker login "${IMAGE%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          docker buildx imagetools create --tag "$IMAGE" "$IMAGE-amd64" "$IMAGE-arm64"
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes target/dist/*
