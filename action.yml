name: poolbench
description: Compare a pull request's kernels with its target, and report in one comment, a status and the job summary.

inputs:
  suite:
    description: A suite of poolbench.toml.
    default: quick
  arguments:
    description: Further arguments of `poolbench compare`, one on each line.
    default: ""
  name:
    description: Tells the reports of several jobs apart. Each name keeps its own comment, status and artifact.
    default: ""
  working-directory:
    description: The folder of poolbench.toml.
    default: .
  python:
    description: An interpreter, 3.11 or later, that has what your kernels need.
    default: python
  install:
    description: Whether to install this version of poolbench for that interpreter.
    default: "true"
  server:
    description: A poolbench server to store the run on. A fork's run is never sent.
    default: ""
  server-token:
    description: A token that may write there.
    default: ""
  github-token:
    description: "For the comment and the status. It needs `pull-requests: write` and `statuses: write`."
    default: ${{ github.token }}

outputs:
  status:
    description: 0 clean, 1 regressed, 2 tool error, 3 wrong or failed, 4 undecided.
    value: ${{ steps.report.outputs.status }}
  folder:
    description: Holds run.json, comparison.json, report.md, report.html and junit.xml.
    value: ${{ steps.compare.outputs.folder }}

# Inputs reach the shell only as variables. Python's -P keeps the checkout's files from standing in for modules.
runs:
  using: composite
  steps:
    - id: origin
      name: Check whose code this is
      shell: bash
      env:
        SOURCE: ${{ github.event.pull_request.head.repo.full_name }}
      run: |
        refuse() { echo "::error::poolbench does not run a fork's code $1"; exit 2; }
        case $GITHUB_EVENT_NAME in
          pull_request_target | workflow_run | issue_comment)
            refuse "where secrets are in reach, as on $GITHUB_EVENT_NAME. Use pull_request." ;;
          pull_request*)
            if [ "$SOURCE" != "$GITHUB_REPOSITORY" ]; then
              [ "$RUNNER_ENVIRONMENT" = github-hosted ] || refuse "on a self-hosted runner."
              exit 0
            fi ;;
        esac
        echo "ours=true" >> "$GITHUB_OUTPUT"

    - name: Install poolbench
      if: inputs.install == 'true'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ inputs.python }}
      run: '"$PYTHON" -P -m pip install --quiet "$GITHUB_ACTION_PATH"'

    - id: compare
      name: Compare
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ inputs.python }}
        SUITE: ${{ inputs.suite }}
        ARGUMENTS: ${{ inputs.arguments }}
        # This step runs the measured code, so it has no token, even if the job does.
        POOLBENCH_SERVER: ""
        POOLBENCH_TOKEN: ""
        GITHUB_TOKEN: ""
      run: |
        folder=$(mktemp -d "$RUNNER_TEMP/poolbench.XXXXXX")
        mapfile -t arguments < <(grep . <<< "$ARGUMENTS")
        status=0
        "$PYTHON" -P -m poolbench compare --json --suite "$SUITE" --save "$folder/run.json" "${arguments[@]}" \
          > "$folder/comparison.json" || status=$?
        printf 'folder=%s\nstatus=%s\n' "$folder" "$status" >> "$GITHUB_OUTPUT"
        [ ! -s "$folder/run.json" ] || echo "saved=true" >> "$GITHUB_OUTPUT"

    - id: store
      name: Store the run
      if: inputs.server != '' && steps.origin.outputs.ours == 'true' && steps.compare.outputs.saved == 'true'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ inputs.python }}
        FOLDER: ${{ steps.compare.outputs.folder }}
        POOLBENCH_SERVER: ${{ inputs.server }}
        POOLBENCH_TOKEN: ${{ inputs.server-token }}
      run: |
        # GitHub gives Dependabot's jobs no secrets.
        [ -n "$POOLBENCH_TOKEN" ] || [ "$GITHUB_ACTOR" != 'dependabot[bot]' ] || exit 0
        "$PYTHON" -P -m poolbench upload "$FOLDER/run.json" || echo "failed=true" >> "$GITHUB_OUTPUT"

    - id: report
      name: Report
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ inputs.python }}
        NAME: ${{ inputs.name }}
        FOLDER: ${{ steps.compare.outputs.folder }}
        COMPARED: ${{ steps.compare.outputs.status }}
        UNSTORED: ${{ steps.store.outputs.failed }}
        GITHUB_TOKEN: ${{ steps.origin.outputs.ours && inputs.github-token || '' }}
      run: |
        status=$COMPARED
        "$PYTHON" -P -m poolbench report "$FOLDER/comparison.json" --post --name "$NAME" \
          --markdown "$FOLDER/report.md" --html "$FOLDER/report.html" --junit "$FOLDER/junit.xml" || status=$?
        # A run that could not be stored is reported all the same, and is still an error.
        if [ "$COMPARED" = 2 ] || [ -n "$UNSTORED" ]; then status=2; fi
        echo "status=$status" >> "$GITHUB_OUTPUT"
        # An artifact's name cannot hold a colon, a slash and the like.
        echo "artifact=${NAME//[^[:alnum:] ._-]/_}" >> "$GITHUB_OUTPUT"

    - uses: actions/upload-artifact@v6
      with:
        name: poolbench-${{ steps.report.outputs.artifact || github.job }}
        path: ${{ steps.compare.outputs.folder }}
        overwrite: true

    - name: Exit as the comparison says
      shell: bash
      env:
        STATUS: ${{ steps.report.outputs.status }}
      run: exit "$STATUS"
