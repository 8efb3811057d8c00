name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-latest # It has g++, Chromium and PostgreSQL.
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # A test installs from this repository's git URL.
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v3
        with:
          environment-name: checkers
          create-args: -c conda-forge actionlint docker-compose
      - shell: bash -el {0} # A login shell has the checkers on its PATH.
        run: make test PYTHON="$pythonLocation/bin/python"
