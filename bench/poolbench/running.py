"""`poolbench run`: one tree beside torch and its peers, over several fresh processes."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext

from poolbench import machine, turns
from poolbench.budget import Budget, OutOfTime
from poolbench.cases import Case
from poolbench.config import Impl, suggestion
from poolbench.contender import Contender
from poolbench.errors import ToolError, UnusableCode
from poolbench.inspection.collecting import kernels_for_run
from poolbench.lab import Lab
from poolbench.progress import say, tracked
from poolbench.trees import Tree, as_measured, build, build_in_place, require_unchanged, source_of
from poolbench.worker.protocol import COMPILED_TORCH, CUDNN, ONNX_RUNTIME
from poolservice.compare.phrases import counted
from poolservice.kernel_facts import KernelFacts
from poolservice.run_format import CONTROL_IMPL, Result, Run, Side

BUILT_IN_PEERS = {"compile": COMPILED_TORCH, "onnxruntime": ONNX_RUNTIME, "cudnn": CUDNN}
_CPU_PROCESSES = 6
_GPU_PROCESSES = 4  # Each must start CUDA, and GPU times vary little from process to process.


def measure_tree(
    lab: Lab,
    tree: Tree,
    extra_peers: Sequence[str] = (),
    processes: int | None = None,
    budget: Budget | None = None,
    with_kernels: bool = True,
) -> Run:
    """When `budget` is spent, the run holds the cases and the processes that were finished by then."""
    enforced = budget.enforced if budget else nullcontext
    peers = _peers(lab, extra_peers)
    if not tree.checkout:  # A checkout was built when it was made.
        tree = build_in_place(lab, lab.impls.values(), tree)
    contenders = _contenders(lab, tree, peers)
    cases = contenders[0].without_default_args(lab.cases)
    processes = processes or (_GPU_PROCESSES if lab.on_gpu else _CPU_PROCESSES)
    bandwidths = {case: lab.copy_bytes_per_s(case.spec["threads"]) for case in cases}

    finished: set[Case] = set()
    kernels: list[KernelFacts] = []
    try:
        for process in range(processes):
            # Peers may compile each case anew in every process, and they decide nothing.
            present = [contender for contender in contenders if process == 0 or contender.role != "peer"]
            order = lab.shuffled(cases, lambda case: case)
            with tracked(order, f"Process {process + 1} of {processes}") as pending:
                for case in pending:
                    # The first case always finishes, so that even too small a budget gives a run.
                    with (enforced if finished else nullcontext)():
                        _measure_all(lab, present, case, process)
                    finished.add(case)
            for contender in present:
                contender.retire()
            lab.end_pass()
            require_unchanged(lab, tree)
        if with_kernels:
            with enforced():
                kernels = kernels_for_run(lab, tree, cases)
    except OutOfTime:
        if not budget:
            raise  # It is the budget of a larger job, such as a night.
        lab.close()  # A worker may be in the middle of an exchange.
        require_unchanged(lab, tree)
        say(f"The --budget is spent, with {len(finished)} of {counted(len(cases), 'case')} measured")
        budget.has_cut = True

    tree = as_measured(lab, tree)
    results = [
        result
        for case in cases
        if case in finished
        for result in _results(contenders, case, bandwidths[case])
    ]
    versions = machine.versions(lab.survey())
    return lab.document(
        Side(commit=tree.commit, dirty=tree.dirty, results=results, versions=versions, kernels=kernels)
    )


def peers_for_device(lab: Lab) -> list[str]:
    return ["compile", "cudnn" if lab.on_gpu else "onnxruntime"]


def _peers(lab: Lab, extra_peers: Sequence[str]) -> dict[str, Impl]:
    peers = dict(lab.workspace.file.config.peers)
    for name in extra_peers:
        if name not in BUILT_IN_PEERS:
            raise ToolError(f"--peer: there is no built-in peer {name}. {suggestion(name, BUILT_IN_PEERS)}")
        peers.setdefault(name, Impl(module=BUILT_IN_PEERS[name]))
    return peers


def _contenders(lab: Lab, tree: Tree, peers: Mapping[str, Impl]) -> list[Contender]:
    contenders = [
        Contender(lab, name, "subject", source_of(lab, impl, tree)) for name, impl in lab.impls.items()
    ]
    for subject in contenders:
        subject.start()
    if CONTROL_IMPL not in lab.impls:
        # A reference may import from the first impl's root.
        control = next(iter(lab.impls.values())).model_copy(update={"module": "torch"})
        contenders.append(Contender(lab, CONTROL_IMPL, "control", source_of(lab, control, tree)))
    for name, impl in peers.items():
        peer = Contender(lab, name, "peer", source_of(lab, impl, tree))
        try:
            (build if tree.checkout else build_in_place)(lab, [impl], tree)
            peer.start()
            contenders.append(peer)
        except UnusableCode as error:
            say(f"Going on without the peer {name}: {error}")
    return contenders


def _measure_all(lab: Lab, contenders: Sequence[Contender], case: Case, process: int) -> None:
    try:
        for contender in lab.random.sample(contenders, len(contenders)):
            _measure(lab, contender, case, seed=process)
    except OutOfTime:
        for contender in contenders:
            del contender.records[case].samples[process:]
        raise


def _measure(lab: Lab, contender: Contender, case: Case, seed: int) -> None:
    contender.freeze(False)
    if contender.open(case, seed):
        record = contender.records[case]
        is_checked = contender.role == "subject" and len(record.samples) == 1
        plan = turns.plan(record.call_s, turns.ALONE, is_checked=is_checked, on_gpu=lab.on_gpu)
        contender.time(case, plan, plan.samples)
        contender.close(case)
    contender.freeze(case.threads > 1)


def _results(contenders: Sequence[Contender], case: Case, copy_bytes_per_s: float) -> list[Result]:
    """An impl may leave an op to another. If none has it, the case has failed."""
    having = [contender for contender in contenders if not contender.records[case].is_absent]
    if not any(contender.role == "subject" for contender in having):
        having.insert(0, contenders[0])
    results = [contender.result(case, ["run"]) for contender in having]
    for result in results:
        result.copy_bytes_per_s = copy_bytes_per_s
    return results
