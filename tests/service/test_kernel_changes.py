"""What a comparison says of the machine code on its two sides."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from service_kit import as_run, document, result, side

from poolservice.compare.kernels import kernel_changes, summarise
from poolservice.compare.pair import compare_pair
from poolservice.errors import InvalidInput
from poolservice.kernel_facts import KernelFacts


def kernel(name="scale(float*)", code="a", **fields):
    usual = {"impl": "mine", "architecture": "sm_90", "registers": 40, "loads": {"128": 2, "32": 1}}
    return {"name": name, "code": code, **usual, **fields}


def changes(base, head):
    return kernel_changes(*([KernelFacts(**facts) for facts in kernels] for kernels in (base, head)))


def paired(base_kernels, head_kernels):
    def results(slow):
        return [result("a", slow, processes=12, params={"n": 1}), result("b", 100, processes=12)]

    base = side(1, None, results(100)) | {"kernels": base_kernels}
    return document(2, 1, results(150), base=base, kernels=head_kernels)


def said(base_kernels, head_kernels):
    comparison = compare_pair(as_run(paired(base_kernels, head_kernels)))
    return {case.name: case.kernel_changes for case in comparison.cases}


def test_a_regression_comes_with_what_changed():
    comparison = compare_pair(as_run(paired([kernel()], [kernel(code="b", registers=72)])))
    worst = comparison.cases[0]
    assert (worst.verdict, worst.kernel_changes) == ("regressed", ["scale: registers 40 to 72"])
    assert comparison.notes == ["CUDA kernels: 1 of 1 changed."]
    assert [(change.base.registers, change.head.registers) for change in comparison.kernel_changes] == [
        (40, 72)
    ]


def test_a_case_hears_only_of_its_own_kernels():
    of_a, of_b = [{"name": "a", "params": {"n": "1"}}], [{"name": "b"}]
    base = [kernel("run<Tile<4>>(P)", cases=of_a), kernel("other(P)", "x", cases=of_b)]
    head = [kernel("run<Tile<8>>(P)", "b", registers=72, cases=of_a), kernel("other(P)", "x", cases=of_b)]
    assert said(base, head) == {"a": ["run<Tile<8>>: registers 40 to 72"], "b": ["same machine code"]}


def test_nothing_is_said_unless_both_sides_were_inspected():
    assert said([], [kernel()]) == said([kernel()], []) == {"a": [], "b": []}
    assert said([kernel(impl="other")], [kernel(impl="other", code="b")]) == {"a": [], "b": []}


def test_a_case_lists_the_worst_of_many_changes():
    base = [kernel(f"k{index}()", f"a{index}") for index in range(100)]
    head = [
        kernel(f"k{index}()", f"b{index}", loads={"32": 9} if index == 70 else base[0]["loads"])
        for index in range(100)
    ]
    sentences = said(base, head)["a"]
    assert sentences[0] == "k70: loads 2x128 + 1x32 to 9x32 bits"
    assert sentences[3:] == ["and 97 more kernels"]


@pytest.mark.parametrize(
    ("head", "faults"),
    [
        ({"spill_bytes": 8, "stack_bytes": 8, "local_loads": 2}, ["a new spill"]),
        ({"stack_bytes": 128, "local_loads": 1}, ["a new spill"]),
        ({"stack_bytes": 16}, []),
        ({"loads": {"64": 4, "32": 1}}, ["narrower loads"]),
        ({"loads": {"128": 1, "32": 5}}, ["narrower loads"]),
        ({"loads": {"128": 1, "32": 2}}, []),
        ({"loads": {"128": 2, "32": 9}}, []),
        ({"loads": {}}, []),
        ({"registers": 255}, []),
    ],
)
def test_faults(head, faults):
    [change] = changes([kernel()], [kernel(code="b", **head)])
    assert (change.status, change.faults) == ("changed", faults)


def test_strangers_are_not_compared():
    spilling = {"spill_bytes": 8, "stack_bytes": 8, "loads": {"8": 1}}
    base = [kernel("old()", "r"), kernel("fill<double>(double*)", "d"), kernel("grew(int)", "g")]
    head = [kernel("new()", "r"), kernel("fill<char>(char*)", "c", **spilling), kernel("grew(int, int)", "h")]
    found = changes(base, head)
    assert [(change.name, change.status, change.faults) for change in found] == [
        ("grew(int, int)", "changed", []),
        ("fill<char>(char*)", "added", []),
        ("fill<double>(double*)", "removed", []),
        ("new()", "renamed", []),
    ]
    assert summarise(found) == "1 of 2 changed, 1 added, 1 removed"


SOME_KERNELS = st.lists(
    st.builds(
        kernel,
        st.sampled_from(["a()", "a(int)", "a<1>()", "b<2, (E)1>(int)", ")("]),
        st.sampled_from("xyz"),
        architecture=st.sampled_from(["sm_80", "sm_90"]),
    ),
    unique_by=lambda facts: (facts["name"], facts["code"], facts["architecture"]),
)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(SOME_KERNELS, SOME_KERNELS)
def test_each_kernel_appears_once_and_equals_itself(base, head):
    found = changes(base, head)
    assert [sum(bool(c.base) for c in found), sum(bool(c.head) for c in found)] == [len(base), len(head)]
    assert summarise(changes(base, base[::-1])) == "same machine code"


@pytest.mark.parametrize(
    "fault", [{"name": "a\0"}, {"regs": 1}, {"registers": -1}, {"loads": {"7": 1}}, {"occupancy": 2}]
)
def test_bad_facts_are_refused(fault):
    with pytest.raises(InvalidInput, match=rf"kernels\[0\]\.{next(iter(fault))}"):
        as_run(document(1, None, 100, kernels=[kernel(**fault)]))
