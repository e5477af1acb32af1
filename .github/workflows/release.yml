# A tag such as v0.1.0 builds every package and attaches them to a draft release. A manual run only
# builds them. Nothing is published to a registry.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  program:
    strategy:
      fail-fast: false
      matrix:
        include:
          # Zig links against glibc 2.17, so that the executable runs on systems older than the runner.
          - { runner: ubuntu-24.04, maturin: --zig --compatibility manylinux2014 }
          - { runner: ubuntu-24.04-arm, maturin: --zig --compatibility manylinux2014 }
          - { runner: macos-15 }
          - { runner: macos-15-intel }
          - { runner: windows-2025 }
    runs-on: ${{ matrix.runner }}
    steps:
      # Scenarios, presets and templates are compiled in, and must be the same on every system.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: rustup toolchain install 1.95 --profile minimal --no-self-update && rustup default 1.95
      - run: pip install 'maturin[zig]>=1.9,<2'
      - run: scripts/package wheel archive
        env:
          MATURIN_OPTIONS: ${{ matrix.maturin }}
      - run: pip install --no-index dist/*.whl
      - name: Certify the reference agent
        uses: ./
        with:
          program: acp-conform
          agent: reference
          # Scripted commands need a POSIX shell.
          filter: ${{ runner.os == 'Windows' && 'prompt_turn::plain_turn' || '' }}
      - uses: actions/upload-artifact@v6
        with:
          name: program-${{ matrix.runner }}
          path: dist
          if-no-files-found: error

  packages:
    needs: program
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-node@v6
        with:
          node-version: 24
      - run: rustup toolchain install 1.95 --profile minimal --no-self-update && rustup default 1.95
      - uses: actions/download-artifact@v7
        with:
          pattern: program-*
          merge-multiple: true
          path: dist
      - run: scripts/package crate npm
      - name: Check that the tag matches the crate version
        if: github.ref_type == 'tag'
        run: ls "dist/acp-conform-${GITHUB_REF_NAME#v}.crate"
      - run: scripts/check-packages --profile dev crate
      - run: npm install --global --offline ./dist/*.tgz && acp-conform run --agent reference
      - run: sha256sum -- * >SHA256SUMS
        working-directory: dist
      - uses: actions/upload-artifact@v6
        with:
          name: packages
          path: dist

  release:
    if: github.event_name == 'push'
    needs: packages
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: packages
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
