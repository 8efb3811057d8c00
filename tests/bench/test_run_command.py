"""`poolbench run`, `serve` and `token`, as a user runs them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import torch
import typer
from scratch_project import HEADER, Project, pooling_kernel, pooling_suite, verdicts

from poolbench.cli import app
from poolbench.contender import Contender
from poolbench.machine import processor_name
from poolbench.trees import Tree, source_of
from poolservice.run_format import Run


def test_two_commits_reach_the_api_and_the_page_with_just_the_slower_cases_flagged(tmp_path):
    project = Project.with_kernel(tmp_path, range(1, 7))
    first = project.json("run", "--processes", 3)
    base = project.git("rev-parse", "HEAD")
    assert first["commit"]["sha"] == base
    assert first["commit"]["branch"] == "main"
    assert first["versions"]["torch"] == torch.__version__
    mine = next(result for result in first["results"] if result["impl"] == "mine")
    assert mine["bytes_moved"] == 4 * (2 * 8 * 8 + 2 * 4 * 4)

    project.write({"ops.py": pooling_kernel("20")})
    assert project.json("run", "--processes", 3, "-k", "2x1x8x8", status=1)["dirty"]

    head = project.commit({"ops.py": pooling_kernel("20 if channels > 4 else 1")}, "Tidy the wide path")
    token = project.poolbench("token", "create", "ci").stdout
    project.environment["POOLBENCH_TOKEN"] = token.removesuffix("\n")
    with project.serving() as url:
        table = project.poolbench("run", "--processes", 3, "--server", url, status=1).stdout
        comparison = httpx.get(f"{url}/api/v1/compare", params={"project": "demo", "head": head}).json()
        commits = httpx.get(url, follow_redirects=True).text
        page = httpx.get(url, params={"project": "demo", "head": head}).text
        project.environment["POOLBENCH_TOKEN"] = "pb_mistaken"
        assert "token is unknown" in project.poolbench("run", "--server", url, status=2).stderr

    assert comparison["base"]["sha"] == base
    flagged = {
        n: verdict for n, verdict in verdicts(comparison).items() if verdict in ("regressed", "improved")
    }
    assert flagged == {5: "regressed", 6: "regressed"}
    assert all(column in table for column in ("GB/s", "of floor", "vs torch", "2 of 6 cases regressed"))
    assert head[:7] in commits
    assert "2 of 6 cases regressed" in page
    assert "2x5x8x8" in page
    assert "2x6x8x8" in page
    assert project.stored_runs() == 3


def test_a_run_that_decides_nothing_says_so_and_exits_with_4(tmp_path):
    project = Project.with_kernel(tmp_path, [1])
    side = {
        "commit": {"sha": project.git("rev-parse", "HEAD")},
        "machine": {"name": "m", "device": processor_name()},
    }
    params = {"shape": "2x1x8x8", "dtype": "float32", "layout": "contiguous", "pass": "forward", "threads": 1}
    result = {"name": "max_pool2d", "impl": "mine", "params": params | {"kernel_size": 2}}
    with project.store() as store:
        noisy = result | {"samples": [[0.0005], [0.001], [0.002]]}
        store.add_run(Run(**side, id="1", project="demo", results=[noisy]))
    project.commit({"ops.py": pooling_kernel("1.2")})
    assert "Undecided: " in project.poolbench("run", "--processes", 1, "--machine", "m", status=4).stdout


def test_a_default_argument_does_not_merge_tables_with_other_settings_even_if_one_is_selected(tmp_path):
    project = Project.with_kernel(tmp_path, [1])
    second = pooling_suite([1], 'waive = "nan"').replace("= 2", "= 2, ceil_mode = false")
    project.write({"poolbench.toml": HEADER + pooling_suite([1]) + second})
    with project.lab() as lab:
        contender = Contender(lab, "mine", "subject", source_of(lab, lab.impls["mine"], Tree(None, False)))
        first, later = contender.without_default_args(lab.cases)
        assert later.params == first.params | {"waive": "nan"}
        assert [case.params for case in contender.without_default_args(lab.cases[1:])] == [later.params]


def test_an_empty_folder_gets_the_built_in_suite_and_no_verdict(tmp_path):
    project = Project(tmp_path, with_git=False)
    project.environment["TORCH_COMPILE_DISABLE"] = "1"  # Compiling for real would take half a minute.
    options = ("--module", "torch", "--peer", "compile", "-k", "1x3x8x8", "--processes", 1)
    shown = project.poolbench("run", *options).stdout
    assert "x compile" in shown
    assert "max_pool2d 1x3x8x8 float32" in shown
    assert "baseline" not in shown


def test_peers_and_a_faulty_control_are_timed_and_decide_nothing(tmp_path):
    project = Project(tmp_path, with_git=False)
    peers = '[peers.sloppy]\nmodule = "sloppy"\n[peers.absent]\nmodule = "not_installed"\n'
    # torch adds in 16 bits in the first, and has no such kernel for the second.
    suites = """
        [[suites.quick]]
        op = "adaptive_avg_pool3d"
        shape = [1, 1, 32, 32, 16]
        dtype = "bfloat16"
        args = [{ output_size = [2, 1, 1] }]
        inputs = "made:positive"
        [[suites.quick]]
        op = "avg_pool3d"
        shape = [1, 1, 4, 4, 4]
        dtype = "bfloat16"
        args = [{ kernel_size = 2, padding = [0, 0, 0], ceil_mode = false }, { kernel_size = 2 }]
        threads = ["all", 100000]
    """
    ops = """
        import torch.nn.functional as F
        def avg_pool3d(x, **args): return F.avg_pool3d(x.double(), **args).to(x.dtype)
        def adaptive_avg_pool3d(x, **args): return F.adaptive_avg_pool3d(x.double(), **args).to(x.dtype)
    """
    sloppy = "def avg_pool3d(x, **args): return x[..., ::2, ::2, ::2].clone()"
    project.write({"poolbench.toml": HEADER + peers + suites, "ops.py": ops, "sloppy.py": sloppy})
    project.write(
        {"made.py": "import torch\ndef positive(shapes, dtype, _): return torch.rand(shapes[0]).to(dtype)"}
    )
    done = project.poolbench("run", "--processes", 2, "--json", "--machine", "ci-1")

    run = json.loads(done.stdout)
    assert [(r["impl"], r["name"], r["status"], len(r["samples"])) for r in run["results"]] == [
        ("mine", "adaptive_avg_pool3d", "ok", 2),
        ("torch", "adaptive_avg_pool3d", "wrong", 2),
        ("mine", "avg_pool3d", "ok", 2),
        ("torch", "avg_pool3d", "failed", 0),
        ("sloppy", "avg_pool3d", "wrong", 1),
    ]
    assert list(run["results"][2]["params"]) == ["shape", "dtype", "layout", "pass", "threads", "kernel_size"]
    assert run["machine"]["name"] == "ci-1"
    assert all(
        text in done.stderr for text in ("vs best peer", "without the peer absent", "Left out 2 cases")
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"max_pool2d"', '"max_pol2d"', "torch has no op max_pol2d. Did you mean max_pool2d?"),
        ("kernel_size = 2", "kernel_size = 9", "Output size is too small"),
        ('"ops"', '"opps"', "there is no module opps"),
        ("args", 'reference = "ops:nothing"\nargs', "cannot load ops:nothing"),
    ],
)
def test_bad_input_names_the_place_and_the_cause_and_stores_nothing(tmp_path, old, new, message):
    project = Project.with_kernel(tmp_path, [1])
    project.write({"poolbench.toml": (HEADER + pooling_suite([1])).replace(old, new)})
    done = project.poolbench("run", "--json", status=2)
    assert message in done.stderr
    assert ("mine" if "opps" in new else "poolbench.toml, line 4: suites.quick[0]") in done.stderr
    assert (done.stdout, project.stored_runs()) == ("", 0)


def test_only_the_worker_imports_torch_and_help_imports_little():
    script = """
import importlib, pkgutil, sys
import poolbench.cli
assert not {"numpy", "pydantic", "sqlalchemy", "httpx"} & sys.modules.keys()
for module in pkgutil.walk_packages(poolbench.__path__, "poolbench."):
    if not module.name.startswith("poolbench.worker.") and not module.name.endswith(("__main__", "planted")):
        importlib.import_module(module.name)
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_triton_kernels_are_checked_and_timed_on_a_gpu(tmp_path):
    project = Project(tmp_path, with_git=False)
    ops = """
        import torch, triton, triton.language as tl

        @triton.jit
        def add_one(source, target, count, BLOCK: tl.constexpr):
            at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(target + at, tl.load(source + at, mask=at < count) + 1, mask=at < count)

        def successor(x):
            y = torch.empty_like(x)
            add_one[(x.numel() // 1024,)](x, y, x.numel(), 1024)  # Forgets a last, partial block.
            return y

        def plain(x):
            return x + 1
    """
    suite = '[[suites.quick]]\nop = "successor"\nreference = "ops:plain"\nshape = [[1048576], [1048577]]\n'
    project.write({"poolbench.toml": HEADER + suite, "ops.py": ops})
    run = project.json("run", "--device", "cuda", "--processes", 1, status=3)
    whole, ragged = (result for result in run["results"] if result["impl"] == "mine")
    assert (whole["status"], whole["peak_memory_bytes"]) == ("ok", 4 * 2**20)
    assert whole["clocks"]["sm_mhz"] > 0
    assert "output[1048576]" in ragged["error"]


@pytest.mark.parametrize("name", typer.main.get_command(app).commands)
def test_every_command_and_option_is_documented(name):
    docs = Path(__file__).parents[2] / "docs"
    manual = (docs / "cli.md").read_text()
    page = re.search(rf"^\| \[[^]]*`{name}`[^]]*]\(([^#)]*)", manual, re.MULTILINE)[1]
    manual += (docs / page).read_text() if page else ""
    code = " ".join(re.findall(r"```.*?```|`[^`]*`", manual, re.DOTALL))
    commands = [typer.main.get_command(app).commands[name]]
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        options = [word for parameter in command.params for word in parameter.opts if word.startswith("-")]
        assert {command.name, *options} - set(re.findall(r"[\w-]+", code)) == set()
