# A GitHub Actions workflow for a runner that can reach the boards. Copy it to .github/workflows/.
name: hardware
on:
  schedule:
    - cron: "0 2 * * *"
  workflow_dispatch:

jobs:
  validate:
    runs-on: [self-hosted, npu-lab]
    env:
      QNN_SDK_ROOT: ${{ vars.QNN_SDK_ROOT }}
      ANDROID_SERIAL: ${{ vars.ANDROID_SERIAL }}
    steps:
      - uses: actions/checkout@v4
      - name: Install
        run: |
          python3 -m venv .venv
          .venv/bin/pip install -r requirements.txt
          echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
      - name: Validate
        # Status 75 means that only the lab failed, which is worth one more try.
        run: |
          validate() { pytest --qnn-device hil --qnn-require-hardware -n 2 --dist loadgroup --junitxml junit.xml; }
          validate || { [ $? = 75 ] && validate; }
      - name: Report
        if: always()
        run: |
          qnnval report qnnval-results -o qnnval-results/report.html
          qnnval report qnnval-results -o summary.md
          cat summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: qnnval
          path: |
            qnnval-results
            junit.xml
