"""Jobs as Ray tasks. Ray chooses the device, and runs a task again if its worker or its node is lost."""

import logging
import signal
import socket
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import cache
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError

from poolbench.budget import Budget
from poolbench.cases import expand
from poolbench.errors import ToolError
from poolbench.jobs import Inventory, Job, TakeInventory
from poolbench.lab import open_lab
from poolbench.progress import say
from poolbench.rigs import Answer, Rig
from poolbench.settings import Settings
from poolbench.shipping import Archive, Layout, unpacked
from poolbench.trees import Tree
from poolbench.workspace import Workspace
from poolservice.compare.phrases import counted
from poolservice.run_format import Run

_RETRIES = 3
_TASKS_PER_DEVICE = 2  # Each task imports torch. More would even out the end, and lose less with a worker.
_POLL_S = 2.0
_CONNECT_S = 10

Nodes = Mapping[str, Mapping[str, float]]  # Resources by node id.


def _task(
    job: Job[Answer], settings: Settings, layout: Layout, archives: Mapping[str | None, Any], sender: str
) -> Answer | ToolError:
    if (own := version("poolbench")) != sender:
        return ToolError(f"--ray: a node has poolbench {own}, and this machine has {sender}")
    fetched = {sha: ray.get(reference) for sha, reference in archives.items()}
    try:
        with unpacked(layout, fetched) as workspace, open_lab(workspace, settings) as lab:
            return job.do(lab)
    except ToolError as error:
        return error  # Raised, it would come back wrapped in a traceback.


class Cluster(Rig):
    def __init__(
        self,
        workspace: Workspace,
        settings: Settings,
        budget: Budget,
        send: Callable[[str | None], Any],
        only: Collection[str] | None = None,
    ) -> None:
        """`send` puts a commit's files, or the working tree's, in Ray's store. `only` are node ids."""
        self._settings = settings
        self._send = send
        self._only = only
        has_gpus = any("GPU" in resources for resources in _live_nodes().values())
        self._resource = (
            "GPU" if settings.device == "cuda" or (settings.device == "auto" and has_gpus) else "CPU"
        )
        amounts = [resources[self._resource] for resources in self._nodes().values()]
        # A CPU is one device however many cores it has. On a larger node, the device's lock makes tasks wait.
        self._needs = (
            {"num_gpus": 1, "num_cpus": 0} if self._resource == "GPU" else {"num_cpus": min(amounts)}
        )
        self.devices = int(sum(amounts)) if self._resource == "GPU" else len(amounts)
        cases = len(expand(workspace.file, settings.suite, None))
        super().__init__(workspace, budget, parts=min(_TASKS_PER_DEVICE * self.devices, cases))

    def by_machine(self, tree: Tree) -> list[tuple[Rig, Inventory]]:
        nodes = list(self._nodes())
        tasks = [self._submit(TakeInventory(tree), [node]) for node in nodes]
        answers = dict(self._gather(dict(zip(tasks, nodes, strict=True)), pinned=True))
        alike = defaultdict(list)
        for node, inventory in answers.items():
            alike[inventory.machine.name, inventory.machine.device].append(node)
        return [
            (Cluster(self.workspace, self._settings, self._budget, self._send, same), answers[same[0]])
            for _, same in sorted(alike.items())
        ]

    def _do(self, jobs: Sequence[Job[Answer]]) -> Iterator[Answer]:
        self._budget.left_s()
        tasks = {self._submit(job, self._only): "" for job in jobs}
        for done, (_, answer) in enumerate(self._gather(tasks), 1):
            if isinstance(answer, Run):
                say(f"Task {done} of {len(jobs)} is done, on {answer.machine.device}")
                answer = answer.model_copy(update=self.workspace.provenance(answer, answer.base))
            yield answer

    def _submit(self, job: Job[Any], nodes: Collection[str] | None) -> Any:
        shas = [tree.sha for tree in job.trees]
        if self.workspace.has_file or (
            self.workspace.repository and self._settings.module not in (None, "torch")
        ):
            shas.append(None)
        where = {"label_selector": {"ray.io/node-id": f"in({','.join(nodes)})"}} if nodes else {}
        task = _remote_task.options(**self._needs, **where, name="poolbench")
        archives = {sha: self._send(sha) for sha in shas}
        return task.remote(job, self._settings, Layout.of(self.workspace), archives, version("poolbench"))

    def _gather(self, pending: dict[Any, str], pinned: bool = False) -> Iterator[tuple[str, Any]]:
        """Yield each task's tag and answer. With `pinned`, a tag is the only node that can do its task."""
        try:
            while pending:
                ready, _ = ray.wait(list(pending), timeout=min(_POLL_S, self._budget.left_s()))
                for task in ready:
                    answer = ray.get(task)
                    if isinstance(answer, ToolError):
                        raise answer
                    yield pending.pop(task), answer
                if not ready:
                    nodes = self._nodes()  # Ray would wait for ever for a node that is gone.
                    for task in [task for task, node in pending.items() if pinned and node not in nodes]:
                        ray.cancel(task)
                        del pending[task]
        except RayError as error:
            raise ToolError(f"--ray: {error}") from None
        finally:
            for task in pending:
                ray.cancel(task, force=True)

    def _nodes(self) -> Nodes:
        nodes = {
            node: resources
            for node, resources in _live_nodes().items()
            if resources.get(self._resource, 0) >= 1 and (self._only is None or node in self._only)
        }
        if not nodes:
            kind = " of the kind that was being measured" if self._only else ""
            raise ToolError(f"--ray: the cluster has no live node with a {self._resource}{kind}")
        return nodes


_remote_task: Any = ray.remote(max_retries=_RETRIES, max_calls=1)(_task)


def _live_nodes() -> Nodes:
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    return {node["NodeID"]: node["Resources"] for node in nodes if node["Alive"]}


@contextmanager
def open_cluster(address: str, workspace: Workspace, settings: Settings, budget: Budget) -> Iterator[Cluster]:
    if settings.device.startswith("cuda:"):
        raise ToolError("--ray chooses each task's GPU itself. Use --device cuda")
    if workspace.has_file and workspace.repository is None:
        raise ToolError("--ray sends the files that git does not ignore, so it needs a git repository")
    expand(workspace.file, settings.suite, None)  # A mistake in the suite should not wait for a cluster.
    _connect(address)
    try:
        send = cache(lambda sha: ray.put(Archive.of(workspace.contents(sha))))
        cluster = Cluster(workspace, settings, budget, send)
        say(f"Measuring on {counted(cluster.devices, 'device')} of the Ray cluster")
        with redirect_stdout(sys.stderr):  # Ray prints its own news there.
            yield cluster
    finally:
        ray.shutdown()


def _connect(address: str) -> None:
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        if address != "auto":
            _knock(address)
        ray.init(address, logging_level=logging.ERROR)
    except (RayError, OSError, RuntimeError, ValueError) as error:
        raise ToolError(f"--ray: cannot join the cluster at {address}: {error}") from None
    signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own handler would exit with another status.


def _knock(address: str) -> None:
    """Ray would keep trying a wrong address for minutes, and would take `local` as an order to start."""
    parts = urlsplit(address if "://" in address else f"//{address}")
    if not (parts.hostname and parts.port):
        raise ValueError("write HOST:PORT, or auto for the cluster that this machine belongs to")
    socket.create_connection((parts.hostname, parts.port), _CONNECT_S).close()
