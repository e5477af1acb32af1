name: ACP

on: [push, pull_request]

permissions:
  contents: read

jobs:
  conformance:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-node@v6
        with:
          node-version: 24
      - name: Install acp-conform
        run: npm install --global "${SOURCE:?set the variable ACP_CONFORM_SOURCE to the path or URL of the npm package}"
        env:
          SOURCE: ${{ vars.ACP_CONFORM_SOURCE }}
      - run: npm ci --no-audit --no-fund
      - run: npm test
      - name: Show the report
        if: ${{ !cancelled() && hashFiles('acp-reports/acp.md') != '' }}
        run: cat acp-reports/acp.md >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: failure()
        with:
          name: acp-reports
          path: acp-reports
