name: Nightly

# No event that a fork can cause may start this workflow: it has a token, and runs on our own machine.
on:
  schedule:
    - cron: "23 2 * * *" # Off the hour, when GitHub is busiest.
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly

jobs:
  nightly:
    if: vars.POOLBENCH_GPU_RUNNER == 'true' # Without such a runner the job would wait for a day.
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 300 # An hour more than the budget.
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          persist-credentials: false
          # .poolbench/ keeps builds, unsent runs and, without a server, the history. Other jobs clean the top folder.
          clean: false
          path: nightly
      - working-directory: nightly
        run: make .venv/installed && .venv/bin/pip install -e '.[inspect]'
      # A night reads its progress from the server as it goes, so it needs the token. With exec only poolbench
      # itself holds it, and it keeps it from builds and measured code.
      - working-directory: nightly
        env:
          POOLBENCH_SERVER: ${{ vars.POOLBENCH_SERVER }}
          POOLBENCH_TOKEN: ${{ secrets.POOLBENCH_TOKEN }}
        run: exec .venv/bin/poolbench nightly --device cuda --budget 14400
