#!/usr/bin/env bash
# Checks the example agents.
#
# Usage: examples/check.sh [lint|test|bless] [typescript|python|rust]...
#   lint   installs their dependencies, lints and type-checks them, and builds the Rust one (the default)
#   test   runs the commands of their CI jobs, with the executable at ACP_CONFORM
#   bless  does the same, and writes their baselines and snapshots
# Uses the node (24 or later), python3 (3.11 or later) and cargo on PATH.
set -euo pipefail

examples=$(cd "$(dirname "$0")" && pwd)
mode=${1:-lint}
names=("${@:2}")
((${#names[@]})) || names=(typescript python rust)

die() {
  echo "examples/check.sh: $*" >&2
  exit 2
}

lint_typescript() {
  npm ci --no-audit --no-fund
  npm run --silent check
}

lint_python() {
  [[ -d .venv ]] || python3 -m venv .venv
  .venv/bin/python -m pip install --quiet --disable-pip-version-check -r requirements-dev.txt
  .venv/bin/python -m ruff check agent.py
  .venv/bin/python -m ruff format --check agent.py
  .venv/bin/python -m mypy --strict agent.py
}

lint_rust() {
  cargo fmt --check
  cargo clippy --locked -- -D warnings
  cargo build --locked
}

# Runs the job's steps that have no name; the named steps require GitHub. The last unnamed step is the test.
run_job() {
  local step steps
  mapfile -t steps < <(sed -n 's/^ *- run: //p' .github/workflows/acp.yml)
  ((${#steps[@]})) || die "the job in $PWD has no step to run"
  [[ $mode == test ]] || steps[-1]='./test.sh --bless'
  for step in "${steps[@]}"; do
    echo "\$ $step"
    bash -ec "$step"
  done
}

case $mode in
  lint) ;;
  test | bless)
    [[ -x ${ACP_CONFORM:-} ]] || die "set ACP_CONFORM to the path of the executable, such as target/debug/acp-conform"
    bin=$(mktemp -d)
    trap 'rm -rf "$bin"' EXIT
    ln -s "$(realpath "$ACP_CONFORM")" "$bin/acp-conform"
    PATH=$bin:$PATH
    ;;
  *) die "unknown mode $mode: expected lint, test or bless" ;;
esac
# A relative CARGO_TARGET_DIR is resolved against the caller's working directory, not the example's.
[[ ${CARGO_TARGET_DIR:-/} == /* ]] || CARGO_TARGET_DIR=$PWD/$CARGO_TARGET_DIR

for name in "${names[@]}"; do
  [[ -f $examples/$name/test.sh ]] || die "unknown example $name: expected typescript, python or rust"
  echo "== $name"
  cd "$examples/$name"
  # A virtual environment created by another version of Python cannot be reused.
  if [[ -d .venv && $(.venv/bin/python -VV 2>/dev/null) != "$(python3 -VV)" ]]; then
    rm -r .venv
  fi
  if [[ $mode == lint ]]; then "lint_$name"; else run_job; fi
done
