"""`poolbench inspect`, and the facts that travel with runs, with real git and real nvcc."""

import shlex

import pytest
from cuda_toolkit import NVCC
from scratch_project import HEADER, VIRTUAL_CLOCK, Project, pooling_kernel, pooling_suite

COMPILE = f"{shlex.quote(NVCC)} -arch=sm_90 -cubin"
KERNEL = """
struct alignas({alignment}) {name}_t {{ float at[4]; }};
__global__ void __launch_bounds__(1024, 2) {name}(const {name}_t* in, float* out) {{
  {name}_t held[{held}];
  for (int i = 0; i < {held}; ++i) held[i] = in[threadIdx.x + i * 1024];
  __syncthreads();
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 8 * {held}; ++i) sum = sum * held[i / 4 % {held}].at[i % 4] + 1;
  out[threadIdx.x] = sum;
}}
"""
HOOK = """
def cuda_kernels(calls, architecture):
    answers = []
    for call in calls:
        call()
        answers.append({"wide" if seen.pop() == 1 else "other": "kernels.cubin"})
    return answers

seen = []
"""


def kernel(name="peaks", alignment=16, held=2):
    return KERNEL.format(name=name, alignment=alignment, held=held)


def project_with(folder, source, ops):
    project = Project(folder)
    config = f'{HEADER}build = "{COMPILE} kernels.cu"\n{pooling_suite([1, 2])}'
    files = {"poolbench.toml": config, "clock.py": VIRTUAL_CLOCK, ".gitignore": "*.cubin\n"}
    project.commit(files | {"kernels.cu": source, "ops.py": ops})
    return project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The second commit renames the kernel, and the third makes it slow."""
    project = project_with(tmp_path_factory.mktemp("inspect"), kernel("first_name"), pooling_kernel())
    project.commit({"kernels.cu": kernel()})
    project.commit({"kernels.cu": kernel(held=12), "ops.py": pooling_kernel(cost="channels")})
    return project


def test_a_new_name_is_the_same_machine_code(project):
    text = project.poolbench("inspect", "HEAD~2", "HEAD~", "--all").stdout
    assert text.startswith("peaks (sm_90)\n  registers ")
    assert "spills 0, local 0, shared 0, occupancy 100%, loads 2x128, stores 1x32" in text
    assert text.endswith(": same machine code.\n")


def test_a_new_spill_fails_and_shows_beside_the_regression(project):
    found = project.json("inspect", "HEAD~", status=1)
    [change] = found["changes"]
    assert found["summary"] == "1 of 1 changed, 1 with a new spill"
    assert (change["base"]["spill_bytes"], change["head"]) == (0, found["kernels"][0])
    registers = f"registers {change['base']['registers']} to {change['head']['registers']}"

    table = project.poolbench("compare", "HEAD~", "-k", "2x2x8x8", status=1).stdout
    assert f"peaks: {registers}, spills 0 to {change['head']['spill_bytes']} bytes" in table


def test_a_run_carries_its_kernels_and_survives_an_unreadable_one(project, tmp_path):
    # In a database of its own, since another test stores a regression of this commit.
    command = "run", "--processes", 1, "-k", "2x1x8x8", "--db", f"sqlite:///{tmp_path}/own.db"
    run = project.json(*command)
    assert [(k["impl"], k["name"]) for k in run["kernels"]] == [("mine", "peaks(peaks_t const*, float*)")]
    (project.root / "cut.cubin").write_bytes((project.root / "kernels.cubin").read_bytes()[:200])
    assert "will not say" in project.poolbench(*command).stderr
    (project.root / "cut.cubin").unlink()


def test_a_hook_ties_kernels_to_cases_and_local_changes_meet_the_merge_base(tmp_path):
    ops = pooling_kernel(before="seen.append(channels); return x") + HOOK
    project = project_with(tmp_path, kernel("wide") + kernel("other", held=3), ops)
    project.write({"kernels.cu": kernel("wide", alignment=4) + kernel("other", held=3)})
    found = project.json("inspect", status=1)
    assert [(change["faults"], change["head"]["loads"]) for change in found["changes"]] == [
        (["narrower loads"], {"32": 8})
    ]
    shapes = {k["name"][:4]: [case["params"]["shape"] for case in k["cases"]] for k in found["kernels"]}
    assert shapes == {"wide": ["2x1x8x8"], "othe": ["2x2x8x8"]}

    base, head = sorted(
        project.root.glob(".poolbench/checkouts/*/kernels.cubin"), key=lambda p: p.stat().st_mtime
    )
    assert "loads 2x128 to 8x32 bits" in project.poolbench("inspect", base, head, status=1).stdout
    assert (
        "no CUDA machine code for sm_80"
        in project.poolbench("inspect", base, "--arch", "sm_80", status=2).stderr
    )
    assert "two commits or two files" in project.poolbench("inspect", "main", head, status=2).stderr
    assert "holds no CUDA code" in project.poolbench("inspect", "ops.py", status=2).stderr
