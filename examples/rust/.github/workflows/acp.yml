name: ACP

on: [push, pull_request]

permissions:
  contents: read

jobs:
  conformance:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - name: Install acp-conform
        run: |
          : "${SOURCE:?set the variable ACP_CONFORM_SOURCE to the path or URL of the archive for Linux}"
          if [[ -f $SOURCE ]]; then cat "$SOURCE"; else curl --fail --location "$SOURCE"; fi |
            tar -xz -C ~/.cargo/bin acp-conform
        env:
          SOURCE: ${{ vars.ACP_CONFORM_SOURCE }}
      - run: cargo build --locked
      - run: ./test.sh
      - name: Show the report
        if: ${{ !cancelled() && hashFiles('acp-reports/acp.md') != '' }}
        run: cat acp-reports/acp.md >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: failure()
        with:
          name: acp-reports
          path: acp-reports
