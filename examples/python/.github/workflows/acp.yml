name: ACP

on: [push, pull_request]

permissions:
  contents: read

jobs:
  conformance:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install acp-conform
        run: pip install "${SOURCE:?set the variable ACP_CONFORM_SOURCE to the path or URL of the wheel}"
        env:
          SOURCE: ${{ vars.ACP_CONFORM_SOURCE }}
      - run: python3 -m venv .venv
      - run: .venv/bin/python -m pip install --quiet --disable-pip-version-check -r requirements.txt
      - run: ./test.sh
      - name: Show the report
        if: ${{ !cancelled() && hashFiles('acp-reports/acp.md') != '' }}
        run: cat acp-reports/acp.md >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: failure()
        with:
          name: acp-reports
          path: acp-reports
