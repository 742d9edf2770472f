# A GitHub Actions workflow in which no board waits for a compiler. Copy it to .github/workflows/.
name: hardware
on:
  schedule:
    - cron: "0 2 * * *"
  workflow_dispatch:

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - name: Install
        run: |
          python3 -m venv .venv
          .venv/bin/pip install -r requirements-build.txt
          echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
      - name: Build
        run: pytest --qnn-device hil --qnn-build-only --qnn-builds builds -n auto
      - uses: actions/upload-artifact@v4
        with:
          name: builds
          path: builds

  validate:
    needs: build
    runs-on: [self-hosted, npu-lab]
    env:
      ANDROID_SERIAL: ${{ vars.ANDROID_SERIAL }}
      QNN_SDK_ROOT: ${{ vars.QNN_SDK_ROOT }} # the boards' runtime, no older than the SDK that builds
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: builds
          path: builds
      - name: Install
        run: |
          python3 -m venv .venv
          .venv/bin/pip install -r requirements.txt
          echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
      - name: Validate
        # Status 75 means that only the lab failed, which is worth one more try.
        run: |
          validate() {
            pytest --qnn-device hil --qnn-builds builds --qnn-require-hardware -n 2 --dist loadgroup --junitxml junit.xml
          }
          validate || { [ $? = 75 ] && validate; }
      - name: Export
        run: qnnval export qnnval-results -o release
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
            release
            qnnval-results
            junit.xml
