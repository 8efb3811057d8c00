"""`poolbench run --commits`."""

from scratch_project import HEADER, Project, pooling_kernel, pooling_suite

from poolservice.catalog import catalog_of
from poolservice.history import histories


def kernel(cost):
    plain = pooling_kernel(str(cost))
    return plain.replace("(x, kernel_size):", "(x, kernel_size, padding=0):").replace(
        "(x, kernel_size)\n", "(x, kernel_size, padding=padding)\n"
    )


def test_a_history_is_filled_in_past_a_broken_build_and_continued_by_a_new_parameter(tmp_path):
    project = Project.with_kernel(tmp_path, [1])
    suite = HEADER + 'build = "sh build.sh"\n' + pooling_suite([1])
    project.write({"poolbench.toml": suite})
    shas = [project.commit({"ops.py": kernel(n), "build.sh": f"exit {int(n == 3)}"}) for n in (1, 2, 3, 4)]
    project.write({"ops.py": kernel(9)})

    runs = project.json("run", "--commits", "HEAD~4..HEAD~", "--processes", 1)
    assert [(run["commit"]["sha"], run["dirty"]) for run in runs] == [(shas[0], False), (shas[1], False)]

    wider = "[{ kernel_size = 2, padding = 0 }, { kernel_size = 2, padding = 1 }]"
    project.write({"poolbench.toml": suite.replace("{ kernel_size = 2 }", wider)})
    before = project.git("status", "--porcelain"), project.git("diff")
    shown = project.poolbench("run", "--commits", "HEAD~3..", "--processes", 1).stdout
    assert "3 commits: 2 measured, 0 already stored, 1 skipped" in shown
    assert f"Skipped {shas[2][:7]}" in shown
    assert (project.git("status", "--porcelain"), project.git("diff")) == before
    assert project.json("run", "--commits", "HEAD~3..") == []

    with project.store() as store, store.reader() as reader:
        catalog = catalog_of(reader, "demo")
        stored = histories(reader, catalog, reader.series(catalog.project).find(impl="mine"))
    found = {
        series.params.get("padding"): [(round(1000 * p.value), len(p.processes)) for p in series.points]
        for series in stored
    }
    assert found == {None: [(1, 1), (2, 1), (4, 1)], 1: [(2, 1), (4, 1)]}
