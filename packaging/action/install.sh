#!/usr/bin/env bash
# Builds the action's own revision of acp-conform.
#   locate  outputs the install prefix and the cache key, and adds the prefix's bin directory to PATH
#   build   compiles and installs into that prefix
set -euo pipefail
cd "$GITHUB_ACTION_PATH"

prefix=$RUNNER_TEMP/acp-conform
case ${1:-} in
  locate)
    # A workflow's hashFiles() reads only the workspace, and the action's directory is outside it.
    source_hash=$(find Cargo.toml Cargo.lock src scenarios presets schema -type f -print0 |
      LC_ALL=C sort -z | xargs -0 git hash-object --no-filters | git hash-object --stdin)
    echo "prefix=$prefix" >>"$GITHUB_OUTPUT"
    echo "key=acp-conform-${ImageOS:-$RUNNER_OS}-$RUNNER_ARCH-$source_hash" >>"$GITHUB_OUTPUT"
    echo "$prefix/bin" >>"$GITHUB_PATH"
    ;;
  build)
    if ! command -v cargo >/dev/null; then
      echo "::error::This runner has no cargo. Install Rust, or install acp-conform and name it in the input \`program\`."
      exit 2
    fi
    cargo install --locked --force --path . --root "$prefix" --target-dir "$prefix-build"
    ;;
  *)
    echo "usage: install.sh locate|build" >&2
    exit 2
    ;;
esac
