#!/bin/sh
# Runs `poolbench nightly "$@"` on a clone in the current folder: at once, which resumes an interrupted job, and
# then every day. A night that fails does not end the loop.
set -eu
: "${POOLBENCH_REPOSITORY:?set it to the git URL of the project to measure}"
: "${POOLBENCH_TOKEN:?make one with poolbench token create}"
date -u -d "$POOLBENCH_NIGHTLY_AT" > /dev/null

# The URL may hold a password or token. Only git gets that, and it is not written into the clone.
site=$(echo "$POOLBENCH_REPOSITORY" | sed -E 's#^(https?://[^/]*@[^/]*/).*#\1#')
public_site=$(echo "$site" | sed -E 's#^(https?://)[^/]*@#\1#')
origin=$public_site${POOLBENCH_REPOSITORY#"$site"}
unset POOLBENCH_REPOSITORY

signed_in() {
    GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.$site.insteadOf" GIT_CONFIG_VALUE_0="$public_site" git "$@"
}

# `git clone` would make a local branch, which would pass for the tip after a force-push back.
update() {
    git -c init.defaultBranch=main init --quiet project &&
        cd project &&
        git config remote.origin.url "$origin" &&
        git config remote.origin.fetch '+refs/heads/*:refs/remotes/origin/*' &&
        signed_in fetch --quiet --prune &&
        signed_in remote set-head origin --auto > /dev/null &&
        git checkout --quiet --force --detach origin/HEAD &&
        git submodule --quiet sync --recursive &&
        signed_in submodule --quiet update --init --recursive
}

while true; do
    status=0
    (update || exit 2; poolbench nightly "$@") || status=$?
    wait_s=$(( ($(date -u -d "$POOLBENCH_NIGHTLY_AT" +%s) - $(date +%s) + 86399) % 86400 + 1 ))
    echo "The nightly job ended with status $status. The next starts in $wait_s s."
    sleep "$wait_s"
done
