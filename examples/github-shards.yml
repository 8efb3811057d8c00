# A comparison in four shards, judged in one report. Copy this into .github/workflows/.
on: pull_request
permissions:
  contents: read
env:
  SOURCE: git+https://github.com/OWNER/poolbench
jobs:
  measure:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        shard: [1, 2, 3, 4]
    env:
      SHARD: ${{ matrix.shard }}
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          persist-credentials: false
      - run: pipx install "$SOURCE"
      # The verdict is the report's to give.
      - run: poolbench compare --shard "$SHARD/4" --save "shard-$SHARD.json" || [ $? -ne 2 ]
      - uses: actions/upload-artifact@v6
        with:
          name: shard-${{ matrix.shard }}
          path: shard-*.json
  report:
    needs: measure
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
      pull-requests: write
      statuses: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          pattern: shard-*
          merge-multiple: true
      - run: pipx install "$SOURCE"
      - run: poolbench report shard-*.json --post
        env:
          GITHUB_TOKEN: ${{ github.token }}
