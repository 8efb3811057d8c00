"""Alike hosts share a history, unlike ones do not, and a history from before that rule goes on."""

import uuid

import pytest
from typer.testing import CliRunner

from poolbench import machine
from poolbench.cli import app
from poolbench.destinations import deliver, known_machines, open_destination
from poolbench.workspace import Workspace
from poolservice.run_format import Machine, Result, Run

HOST = """processor\t: 0
vendor_id\t: AuthenticAMD
cpu family\t: 25
model\t\t: 1
model name\t: AMD  EPYC
microcode\t: 0x1
cpu MHz\t\t: 2445.4
flags\t\t: fpu avx2 hypervisor
"""
PLAIN = "AMD EPYC, 4 cores"


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(machine, "usable_cores", lambda: 4)
    return Workspace(tmp_path)


@pytest.fixture
def be(monkeypatch):
    def become(cpuinfo, quota="max 100000"):
        monkeypatch.setattr(machine, "_read", {"/proc/cpuinfo": cpuinfo, "/sys/fs/cgroup/cpu.max": quota}.get)

    return become


def run_on(workspace, name, **versions):
    about = {"id": uuid.uuid4().hex, "project": workspace.file.config.project, "commit": None}
    return Run(
        **about, machine=Machine(name=name), versions=versions, results=[Result(name="a", samples=[1])]
    )


def measure(workspace):
    with open_destination(workspace, None, None) as destination:
        name = machine.default_name("cpu", workspace.known_machines)
        deliver(workspace, destination, run_on(workspace, name, hardware=machine.hardware()))
    return name


def test_a_stored_history_goes_on_with_alike_hosts_only(workspace, be):
    with open_destination(workspace, None, None) as destination:
        deliver(workspace, destination, run_on(workspace, PLAIN))
    alike = HOST.replace("0x1", "0x2").replace("2445.4", "3200.0").replace("fpu", "fpu ibpb")
    unlike = [(HOST.replace(": 1\n", ": 17\n"),), (HOST.replace("avx2", "avx512f"),), (HOST, "50000 100000")]
    names = [be(*host) or measure(workspace) for host in [(HOST,), *unlike, (alike,)] * 2]
    assert (names[0], names[4]) == (PLAIN, PLAIN)
    assert (len(set(names)), names[:5]) == (4, names[5:])


def test_a_run_that_is_uploaded_later_does_not_take_another_hosts_name(workspace, be, tmp_path):
    be(HOST)
    measure(workspace)
    (tmp_path / "run.json").write_text(run_on(workspace, PLAIN, hardware="other").to_json())
    for _ in range(2):
        assert (
            CliRunner().invoke(app, ["upload", "run.json"], catch_exceptions=False).stdout == "Sent 1 run\n"
        )
    assert measure(workspace) == PLAIN
    with open_destination(workspace, None, None) as destination:
        assert list(known_machines(destination, workspace.file.config.project).values())[1:] == ["other"]
