name: acp-conform
description: Certify an agent against the Agent Client Protocol, with a scripted model and no key
branding:
  icon: check-circle
  color: green

inputs:
  command:
    description: >-
      The agent's command. Quotes group words, and nothing expands. With no input that configures a run,
      the action only puts acp-conform on PATH.
  agent:
    description: A preset's name or file
  env:
    description: Variables for the agent, one KEY or KEY=VALUE a line
  auth:
    description: The method to authenticate with
  model:
    description: scripted, live or none
  filter:
    description: The scenarios to run, one text or rule id a line
  shard:
    description: I/N, to run one shard of the scenarios
  baseline:
    description: The file of known results
  snapshots:
    description: The directory of snapshots
  strict:
    description: Whether every finding fails the run
    default: "false"
  options:
    description: Any other options of `acp-conform run`, split as `command` is
  working-directory:
    description: Where the agent starts, and what the other paths are relative to
    default: .
  reports:
    description: The directory for acp.json, acp.xml, acp.md, acp.html and acp.svg
    default: acp-reports
  program:
    description: An installed acp-conform to use. By default the action builds its own revision, and caches it.

outputs:
  verdict:
    description: conformant, not-conformant or incomplete
    value: ${{ steps.run.outputs.verdict }}
  status:
    description: The exit status of acp-conform
    value: ${{ steps.run.outputs.status }}

# Inputs reach the scripts through the environment alone, so that none is ever read as code.
runs:
  using: composite
  steps:
    - id: locate
      if: inputs.program == ''
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/packaging/action/install.sh" locate

    - id: cache
      if: inputs.program == ''
      uses: actions/cache/restore@v5
      with:
        path: ${{ steps.locate.outputs.prefix }}
        key: ${{ steps.locate.outputs.key }}

    - id: build
      if: inputs.program == '' && steps.cache.outputs.cache-hit != 'true'
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/packaging/action/install.sh" build

    # Saved now, since a job that fails saves nothing at its end.
    - if: steps.build.outcome == 'success'
      uses: actions/cache/save@v5
      with:
        path: ${{ steps.locate.outputs.prefix }}
        key: ${{ steps.locate.outputs.key }}

    - id: run
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_AGENT: ${{ inputs.agent }}
        INPUT_ENV: ${{ inputs.env }}
        INPUT_AUTH: ${{ inputs.auth }}
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_FILTER: ${{ inputs.filter }}
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_SNAPSHOTS: ${{ inputs.snapshots }}
        INPUT_STRICT: ${{ inputs.strict }}
        INPUT_OPTIONS: ${{ inputs.options }}
        INPUT_REPORTS: ${{ inputs.reports }}
        INPUT_PROGRAM: ${{ inputs.program }}
      run: bash "$GITHUB_ACTION_PATH/packaging/action/run.sh"
