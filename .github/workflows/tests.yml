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
        env:
          PYTEST_ADDOPTS: -m "not shared_data" # The next job runs those.

  # Other people's result files and histories are no part of this repository, and are kept in one of their own.
  shared-data:
    if: vars.POOLBENCH_SHARED_REPOSITORY != ''
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          path: poolbench
          persist-credentials: false
      - uses: actions/checkout@v6
        with:
          repository: ${{ vars.POOLBENCH_SHARED_REPOSITORY }}
          path: shared
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - working-directory: poolbench
        env:
          POOLBENCH_SHARED: ${{ github.workspace }}/shared
        run: make .venv/installed-dev && .venv/bin/pytest -m shared_data tests/service

  docker:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      POSTGRES_PASSWORD: only-for-this-job
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: docker build --target service .
      - name: Start the service beside Postgres, and store a run
        shell: bash
        run: |
          docker compose up --build --detach --wait
          token=$(docker compose exec -T service poolbench token create ci --project demo)
          run='{"id": "1", "project": "demo", "commit": null, "machine": {"name": "m"}, "results": [{"name": "a", "samples": [1]}]}'
          curl --fail-with-body --oauth2-bearer "$token" --json "$run" http://127.0.0.1:8000/api/v1/runs
      - if: failure()
        run: docker compose logs
      - name: Build the runner, and measure one case in it on the CPU
        run: |
          docker build --target runner --tag runner .
          docker run --rm --entrypoint poolbench runner run --device cpu --module torch --processes 1 -k 1x3x8x8
