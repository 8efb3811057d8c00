# poolbench on merge requests. Copy this into .gitlab-ci.yml, and set two CI/CD variables:
#   POOLBENCH_GIT_URL  where poolbench can be cloned from
#   GITLAB_TOKEN       masked, with the environment scope `poolbench`, so that only the report job gets it

.poolbench:
  image: python:3.11
  interruptible: true
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"

# Runs the merge request's code, and has no token.
poolbench-compare:
  extends: .poolbench
  variables:
    GIT_DEPTH: 0
  before_script:
    - pip install "git+$POOLBENCH_GIT_URL" # And whatever else your kernels need.
  script:
    - poolbench compare --json > comparison.json
  allow_failure:
    exit_codes: [1, 3, 4] # The report job gives the verdict.
  artifacts:
    when: always
    paths: [comparison.json]

# Has the token, and runs none of the merge request's code.
poolbench-report:
  extends: .poolbench
  needs: [poolbench-compare]
  environment:
    name: poolbench
    action: access
  variables:
    GIT_STRATEGY: none
  before_script:
    - git clone --depth 1 "$POOLBENCH_GIT_URL" /tmp/poolbench
    - pip install "pip>=25.1"
    - pip install --group /tmp/poolbench/pyproject.toml:service # No torch.
    - pip install --no-deps /tmp/poolbench
  script:
    - poolbench report comparison.json --post --markdown - --html report.html --junit junit.xml
  artifacts:
    when: always
    paths: [report.html]
    reports:
      junit: junit.xml
