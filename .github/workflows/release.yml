name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  build:
    strategy:
      matrix:
        include:
          # An old system, since a binary needs at least the glibc that it was built with.
          - { runner: ubuntu-22.04, platform: linux-x86_64 }
          - { runner: ubuntu-22.04-arm, platform: linux-aarch64 }
          - { runner: macos-15-intel, platform: macos-x86_64 }
          - { runner: macos-15, platform: macos-aarch64 }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - run: rustup update stable && rustup default stable
      - run: tasks/package "$PLATFORM"
        env:
          PLATFORM: ${{ matrix.platform }}
      - run: test "$(target/release/agentproxy --version)" = "agentproxy ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with: { name: "${{ matrix.platform }}", path: target/dist/*.tar.gz }
  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with: { merge-multiple: true }
      - run: sha256sum -- *.tar.gz > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --generate-notes -- *.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
