#!/bin/sh
# Certifies the agent against its baseline, and compares four scenarios with their snapshots.
# With --bless, it updates the baseline and the snapshots.
set -eu
cd "$(dirname "$0")"

acp-conform run --baseline acp-baseline.txt \
  --report markdown=acp-reports/acp.md --report html=acp-reports/acp.html \
  "$@" -- .venv/bin/python agent.py

acp-conform run --snapshots snapshots \
  --filter prompt_turn::plain_turn --filter tool_calls::read_write_run \
  --filter permissions::reject_a_write --filter cancellation::cancel_mid_stream \
  "$@" -- .venv/bin/python agent.py
