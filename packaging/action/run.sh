#!/usr/bin/env bash
# Turns the action's inputs into one `acp-conform run`. It keeps to Bash 3.2, which macOS has.
set -euo pipefail

reports=${INPUT_REPORTS:-acp-reports}
arguments=(run)

die() {
  echo "::error::$*"
  exit 2
}

# add_lines OPTION TEXT: the option once for each line. After `=`, no value can pass for an option.
add_lines() {
  local line
  while read -r line; do
    [[ -z $line ]] || arguments+=("--$1=$line")
  done <<<"${2//$'\r'/}"
}

# add_words INPUT TEXT: xargs knows quotes and backslashes as a shell does, but expands nothing.
add_words() {
  local word words=$RUNNER_TEMP/acp-conform-words
  [[ $2 == *[![:space:]]* ]] || return 0
  xargs printf '%s\0' <<<"${2//$'\\\n'/}" >"$words" || die "The input \`$1\` has an unmatched quote."
  while IFS= read -r -d '' word; do
    arguments+=("$word")
  done <"$words"
  rm "$words"
}

add_lines agent "$INPUT_AGENT"
add_lines env "$INPUT_ENV"
add_lines auth "$INPUT_AUTH"
add_lines model "$INPUT_MODEL"
add_lines filter "$INPUT_FILTER"
add_lines shard "$INPUT_SHARD"
add_lines baseline "$INPUT_BASELINE"
add_lines snapshots "$INPUT_SNAPSHOTS"
case $INPUT_STRICT in
  true | True | TRUE) arguments+=(--strict) ;;
  false | False | FALSE | '') ;;
  *) die "The input \`strict\` must be true or false." ;;
esac
# Any option starts a run, which fails if it names no agent: such a job must not pass untested.
if [[ ${#arguments[@]} == 1 && -z $INPUT_OPTIONS$INPUT_COMMAND ]]; then
  echo "No input configures a run, so no agent is tested."
  exit 0
fi
for report in json=acp.json junit=acp.xml markdown=acp.md html=acp.html badge=acp.svg; do
  # An earlier step's report must not pass for this one's.
  rm -f -- "$reports/${report#*=}"
  arguments+=("--report=${report%=*}=$reports/${report#*=}")
done
add_words options "$INPUT_OPTIONS"
# `options` may end with its own `--` and command.
[[ -z $INPUT_COMMAND ]] || arguments+=(--)
add_words command "$INPUT_COMMAND"

# Findings quote the agent, whose text the runner must not take for its own commands.
token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
status=0
echo "::stop-commands::$token"
"${INPUT_PROGRAM:-acp-conform}" "${arguments[@]}" 2>&1 || status=$?
printf '\n::%s::\n' "$token"

echo "status=$status" >>"$GITHUB_OUTPUT"
if [[ -f $reports/acp.md && -f $reports/acp.json ]]; then
  cat <"$reports/acp.md" >>"$GITHUB_STEP_SUMMARY"
  sed -n 's/^  "verdict": "\([a-z-]*\)".*/verdict=\1/p' <"$reports/acp.json" >>"$GITHUB_OUTPUT"
fi
exit "$status"
