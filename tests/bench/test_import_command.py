"""`poolbench import` as people run it: anywhere, inside the repository, and against a server."""

import json
import subprocess
import sys

from scratch_project import HEADER, Project, pooling_suite

from poolservice.catalog import catalog_of
from poolservice.compare.stored import compare_commits
from poolservice.history import histories
from poolservice.store import open_store

TABLE = "name,size,time_ms\npool,8,1.5\n"


def history_table(shas):
    rows = (f"pool,{sha},2020-01-{day:02},{day}\n" for day, sha in enumerate(shas, 1))
    return "name,commit,date,time_s\n" + "".join(rows)


def test_a_dry_run_needs_no_repository_database_or_torch(tmp_path):
    project = Project(tmp_path, with_git=False)
    command = [sys.executable, "-X", "importtime", "-m", "poolbench", "import", "-", "--project", "p"]
    command += ["--commit", "abcd", "--dry-run", "--json"]
    done = subprocess.run(
        command,
        cwd=project.root,
        env=project.environment,
        input=TABLE,
        capture_output=True,
        text=True,
        check=True,
    )
    [run] = json.loads(done.stdout)
    assert (run["commit"]["sha"], run["results"][0]["samples"], run["results"][0]["unit"]) == (
        "abcd",
        [[0.0015]],
        "s",
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pydantic" in loaded
    assert not loaded & {"torch", "sqlalchemy", "scipy", "pandas", "fastapi"}
    assert list(project.root.iterdir()) == []


def test_one_bad_file_stores_nothing(tmp_path):
    project = Project(tmp_path, with_git=False)
    project.write({"good.csv": TABLE, "bad.csv": TABLE + "pool,16,fast\n"})
    done = project.poolbench("import", "good.csv", "bad.csv", "--project", "p", "--commit", "abcd", status=2)
    assert done.stderr == "error: bad.csv: line 3, column time_ms: 'fast' is not a number\n"
    assert project.stored_runs() == 0


def test_inside_the_repository_a_history_gets_real_ancestry(tmp_path):
    project = Project(tmp_path)
    project.commit({"poolbench.toml": HEADER + pooling_suite([1])})
    first, unmeasured, second = (
        project.commit(subject=subject) for subject in ("First", "Skipped", "Second")
    )
    project.git("checkout", "-b", "topic", first)
    topic = project.commit(subject="Topic")
    project.git("checkout", "main")
    # The file's dates are in the wrong order, and it has short SHAs and a commit of another branch.
    project.write(
        {"history.csv": history_table([second[:8], topic, first]).replace("time_s", "time_s,gr\u00f6\u00dfe")}
    )
    project.environment["PYTHONIOENCODING"] = "ascii"
    assert "Stored 3 new runs" in project.poolbench("import", "history.csv").stdout
    third = project.commit(subject="Third")
    project.write({"now.csv": "name,time_s\npool,9\n"})
    assert project.json("import", "now.csv", "--commit", "HEAD")["created"] == 1

    with open_store(f"sqlite:///{project.root}/.poolbench/poolbench.db") as store:
        with store.reader() as reader:
            catalog = catalog_of(reader, "demo")
            [series] = histories(reader, catalog, reader.series(catalog.project).all)
        assert [(point.commit.subject, point.value) for point in series.points] == [
            ("First", 3),
            ("Second", 1),
            ("Third", 9),
        ]
        assert [compare_commits(store, "demo", head).base.sha for head in (second, topic, third)] == [
            first,
            first,
            second,
        ]
        assert catalog.graph[second].parents == [unmeasured]


def test_a_server_gets_the_ancestry_that_a_first_import_lacked(tmp_path):
    project = Project(tmp_path)
    first, unmeasured, second = (project.commit() for _ in range(3))
    project.write({"history.csv": history_table([first, second])})
    project.environment["POOLBENCH_TOKEN"] = project.poolbench("token", "create", "ci").stdout.strip()
    with project.serving() as url:
        command = ("import", "history.csv", "--project", "p", "--server", url)
        (project.root / ".git").rename(tmp_path / "away")
        outside = project.json(*command)
        (tmp_path / "away").rename(project.root / ".git")
        inside = project.json(*command)
    assert (outside["created"], outside["notes"][-1]["count"], inside["created"]) == (2, 2, 0)
    with open_store(f"sqlite:///{project.root}/.poolbench/poolbench.db") as store, store.reader() as reader:
        assert catalog_of(reader, "p").default_line == [second, unmeasured, first]


def test_a_commit_that_was_squashed_away_stays_off_the_default_branch(tmp_path):
    project = Project(tmp_path)
    shas = []
    for day in (1, 3):
        project.environment["GIT_COMMITTER_DATE"] = f"2020-01-0{day}T00:00:00Z"
        shas.append(project.commit())
    project.write({"history.csv": history_table([shas[0], "a" * 40, shas[1], "b" * 40])})
    runs = project.json("import", "history.csv", "--project", "p", "--dry-run")
    # The last one may just not have been fetched yet.
    assert [run["commit"].get("branch") for run in runs] == ["main", "(other)", "main", None]
