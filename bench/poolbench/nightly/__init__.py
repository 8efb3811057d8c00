"""`poolbench nightly`: measure the tip, pick suspects, confirm them in pairs, bisect them, and alert.

What is left to do is read from the store, so a job that was killed, ran out of time or moved to a clean
workspace carries on from there.
"""

from poolbench.alerting import alerts_at
from poolbench.budget import OutOfTime
from poolbench.destinations import Destination
from poolbench.errors import ToolError
from poolbench.nightly.night import Night
from poolbench.nightly.summary import Summary
from poolbench.rigs import Rig
from poolbench.settings import Settings
from poolbench.trees import Tree, commit_tree
from poolbench.workspace import Workspace
from poolservice.comparison import Revision


def default_tip(workspace: Workspace) -> Tree:
    """Return the default branch here or on `origin`: the one that is ahead, and else that of `origin`."""
    repository, branch = workspace.versioned(), workspace.default_branch
    local, remote = (repository.find(f"refs/{place}/{branch}") for place in ("heads", "remotes/origin"))
    if not branch or not (local or remote):
        advice = "Fetch it, or set `default_branch` in poolbench.toml"
        raise ToolError(f"there is no branch {branch or 'main'} to measure. {advice}")
    is_behind = not local or (remote and repository.run("rev-list", "-1", f"{local}..{remote}", "--"))
    tree = commit_tree(workspace, f"refs/remotes/origin/{branch}" if is_behind else f"refs/heads/{branch}")
    assert tree.commit
    return Tree(tree.commit.model_copy(update={"branch": branch, "merge_base": None}), dirty=False)


def run_nightly(rig: Rig, settings: Settings, tip: Tree, destination: Destination) -> Summary:
    assert tip.commit
    project = rig.workspace.file.config.project
    summary = Summary(project=project, suite=settings.suite, head=Revision(**tip.commit.model_dump()))
    nights = [
        Night(own_rig, inventory, settings, tip, destination, summary)
        for own_rig, inventory in rig.by_machine(tip)
    ]
    try:
        for night in nights:
            night.work()
    except OutOfTime:
        summary.out_of_time = True
    for night in nights:
        night.sum_up()
    alerts_at(destination).notify(project)
    return summary
