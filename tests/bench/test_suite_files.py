"""Reading poolbench.toml, expanding its suites, and writing a first one."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scratch_project import HEADER

from poolbench import starter
from poolbench.cases import expand, select
from poolbench.config import BUILT_IN_FILE, read_config
from poolbench.errors import ToolError
from poolbench.starter import write_starter
from poolbench.worker.survey import problem

BUILT_IN = read_config(BUILT_IN_FILE, "built-in")
POOLS = [f"{a}{kind}_pool{n}d" for a in ("", "adaptive_") for kind in ("max", "avg") for n in (1, 2, 3)]
GOOD = (
    HEADER
    + '\n[[suites.quick]]\nop = "relu"\nshape = [4]\n\n[[suites.quick]]\nop = "abs"\nshape = [[2, 3]]\n'
)


def read(folder, text, encoding="utf-8"):
    (folder / "poolbench.toml").write_bytes(text.encode(encoding))
    return read_config(folder / "poolbench.toml", "poolbench.toml")


@pytest.mark.parametrize("suite", ["quick", "full", "gpu"])
def test_the_built_in_suites_cover_every_op(suite):
    cases = expand(BUILT_IN, suite, cores=2)
    assert {case.op for case in cases} == {*POOLS, "maximum", "minimum"}
    assert len(cases) >= 20


@pytest.mark.parametrize("suite", BUILT_IN.config.suites)
def test_torch_accepts_every_built_in_case(suite):
    assert [problem(case.spec) for case in expand(BUILT_IN, suite, None) if problem(case.spec)] == []


def test_this_repository_uses_the_built_in_file():
    assert (Path(__file__).parents[2] / "poolbench.toml").read_text() == BUILT_IN.text


def test_lists_multiply_and_threads_are_no_axis_on_a_gpu(tmp_path):
    text = """
        [[suites.quick]]
        op = "maximum"
        shape = [[[4, 3, 2], [2]], [[1, 1, 1], []]]
        dtype = ["float32", "bfloat16"]
        pass = ["forward", "backward"]
        threads = [1, 4, "all"]
    """
    file = read(tmp_path, HEADER + text)
    assert [len(expand(file, "quick", cores)) for cores in (8, 4, None)] == [24, 16, 8]
    assert expand(file, "quick", None)[-1].label == "maximum 1x1x1,scalar bfloat16 contiguous backward"


def test_tables_that_differ_only_in_their_settings_stay_apart_and_the_first_keeps_its_name(tmp_path):
    settings = [
        'inputs = "a:b"',
        'inputs = "a:c"',
        "",
        'reference = "a:d"',
        "tolerance = 0.5",
        'waive = "nan"',
        "",
    ]
    text = HEADER + "".join(f'[[suites.quick]]\nop = "abs"\nshape = [4]\n{line}\n' for line in settings)
    cases = expand(read(tmp_path, text), "quick", None)
    assert [case.label.removeprefix("abs 4 float32 contiguous forward") for case in cases] == [
        "",
        " inputs=a:c",
        " inputs=default",
        " inputs=default reference=a:d",
        " inputs=default tolerance=0.5,0.5",
        " inputs=default waive=nan",
    ]
    assert [select(cases, [case.label]) for case in cases] == [[case] for case in cases]


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ('dtpye = "float32"', "line 12: suites.quick[1].dtpye: unknown key. Did you mean dtype?"),
        ('dtype = ["float32", "fp16"]', "line 12: suites.quick[1].dtype: Input should be 'float16'"),
        ("threads = 0", 'line 12: suites.quick[1].threads: a thread count is a positive integer or "all"'),
        ("layout = []", "line 12: suites.quick[1].layout: "),
        ('layout = "channels_last"', "line 9: suites.quick[1]: channels_last needs a shape with three"),
        ('dtype = "int32"\npass = "backward"', "line 9: suites.quick[1]: int32 has no backward pass"),
        ("args = { dtype = 1 }", "args may not hold dtype"),
        ("args = { when = 2020-01-01 }", "line 12: suites.quick[1].args.when: a parameter is text"),
        (
            'reference = "file.py"',
            'line 12: suites.quick[1].reference: write it like "package.module:function"',
        ),
        ("tolerance = { rtoll = 1.0 }", "tolerance.rtoll: unknown key. Did you mean rtol?"),
        ("dtype = float32", "Invalid value (at line 12"),
        ('[suites.full]\nop = "abs"', "line 12: suites.full: write [[suites.full]], with two brackets"),
        ('[[suites.full]]\nop = "abs"', "line 12: suites.full[0].shape: this key is required"),
        ('[[suites.full]]\nop = "abs"\nshape = [[2, -1]]', "line 14: suites.full[0].shape: Input should be"),
        ('[[suites.full]]\nop = "abs"\nshape = "2x3"', "write shapes as lists of sizes"),
        ('[impl.other]\nmodule = "a"', "line 12: impl: unknown key. Did you mean impls?"),
        ('[[suite.full]]\nop = "abs"', "line 12: suite: unknown key. Did you mean suites?"),
        ("[peer]", "line 12: peer: unknown key. Did you mean peers?"),
        ('[peers]\nmodule = "a"', "line 12: peers.module: "),
        ('[impls.torch]\nmodule = "mine"', "the name torch is kept"),
        ('[impls.other]\nmodule = "a"\npath = "/src"', "line 14: impls.other.path: write a path relative"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, addition, message):
    with pytest.raises(ToolError, match=f"^poolbench.toml.*{re.escape(message)}"):
        read(tmp_path, f"{GOOD}{addition}\n")


def test_a_file_saved_on_windows_reads_the_same_or_says_why_not(tmp_path):
    assert read(tmp_path, GOOD.replace("\n", "\r\n"), "utf-8-sig").config == read(tmp_path, GOOD).config
    with pytest.raises(ToolError, match="Save the file as UTF-8"):
        read(tmp_path, GOOD, "utf-16")


def test_a_misspelt_suite_or_filter_is_an_error():
    with pytest.raises(ToolError, match=r"Did you mean quick\?"):
        expand(BUILT_IN, "quik", 1)
    with pytest.raises(ToolError, match="no case matches 'conv2d'"):
        select(expand(BUILT_IN, "quick", 1), ["conv2d"])


def test_filters_match_whole_words_where_they_can():
    cases = expand(BUILT_IN, "full", 2)
    assert {case.params["dtype"] for case in select(cases, ["float16"])} == {"float16"}
    assert {case.op for case in select(cases, ["max_pool2d", "avg 1d"])} == {
        "max_pool2d",
        "avg_pool1d",
        "adaptive_avg_pool1d",
    }


FULL = expand(BUILT_IN, "full", 16)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.sampled_from(FULL))
def test_a_label_selects_exactly_its_case(case):
    assert select(FULL, [case.label]) == [case]


def test_init_finds_the_module_and_its_ops_and_overwrites_nothing(tmp_path):
    folder = tmp_path / 'my "kernels"'
    (folder / "src/fast").mkdir(parents=True)
    (folder / "src/fast/__init__.py").touch()
    (folder / "src/fast/ops.py").write_text("def avg_pool2d(x): ...\ndef maximum(a, b): ...\n")
    (folder / "setup.py").write_text("raise SystemExit")
    write_starter(folder, None)

    file = read_config(folder / "poolbench.toml", "poolbench.toml")
    assert file.config.project == folder.name
    assert file.config.impls["mine"].model_dump() == {"module": "fast.ops", "path": "src", "build": None}
    cases = expand(file, "quick", 1)
    assert [(case.op, problem(case.spec)) for case in cases] == [("avg_pool2d", None), ("maximum", None)]
    with pytest.raises(ToolError, match="already exists"):
        write_starter(folder, None)


def test_init_writes_valid_cases_for_ops_that_do_not_pool(tmp_path):
    ops = sorted(entry["op"] for entry in starter._OTHER_OPS)
    (tmp_path / "layers.py").write_text("".join(f"def {op}(x): ...\n" for op in ops))
    write_starter(tmp_path, None)
    cases = expand(read_config(tmp_path / "poolbench.toml", "poolbench.toml"), "quick", 1)
    assert [(case.op, problem(case.spec)) for case in cases] == [(op, None) for op in ops]
