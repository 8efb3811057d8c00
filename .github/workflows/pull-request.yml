name: Pull request

# A fork's pull request gets no secrets and a token that only reads. Keep these jobs on GitHub's own runners.
on: pull_request

permissions:
  contents: read

concurrency:
  group: pull-request-${{ github.ref }}
  cancel-in-progress: true

jobs:
  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    permissions:
      contents: read
      pull-requests: write
      statuses: write
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make .venv/installed
      - uses: ./
        with:
          python: .venv/bin/python
          install: false

  inspect:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make .venv/installed && .venv/bin/pip install -e '.[inspect]'
      # HEAD is the merge commit, so its first parent is the target.
      - name: Look for new spills and narrower loads
        shell: bash
        run: .venv/bin/poolbench inspect HEAD^1 --suite gpu | tee "$RUNNER_TEMP/inspect.txt"
      # Indented lines are a block of code that no text can end. A summary holds 1 MiB.
      - name: Write the job summary
        if: ${{ !cancelled() }}
        run: sed 's/^/    /' "$RUNNER_TEMP/inspect.txt" | head -c 1000000 >> "$GITHUB_STEP_SUMMARY"
