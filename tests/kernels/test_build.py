"""The builder and its cache, on targets that compile in a moment."""

import ctypes
import os
import pickle
import signal
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import poolkernels
from poolkernels import BuildError, calls, direct, native, targets, toolchain
from poolkernels.build import Target, build, cache_folder


@pytest.fixture
def cache(tmp_path, monkeypatch):
    folder = tmp_path / "a $cache: with odd characters"
    monkeypatch.setenv("POOLKERNELS_CACHE", str(folder))
    return folder


@pytest.fixture
def target(tmp_path, cache):
    (tmp_path / "outer.h").write_text('#include "inner.h"\n')
    (tmp_path / "inner.h").write_text("#define ANSWER 1\n")
    compiler = toolchain.host_compiler().command
    return Target(
        label="a tiny library",
        units={"tiny.cpp": '#include "outer.h"\nextern "C" int answer() { return ANSWER; }\n'},
        compile=(*compiler, "-fPIC", "-c"),
        link=(*compiler, "-shared"),
        identity="",
        roots=(tmp_path,),
    )


def answer(target):
    return ctypes.CDLL(build(target)).answer()


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def test_a_build_shows_its_progress_and_happens_once(target, capsys):
    assert answer(target) == 1
    shown = capsys.readouterr()
    assert shown.out == ""
    assert all(part in shown.err for part in ("building a tiny library", "[1/2] tiny.cpp", "done in"))
    assert answer(target) == 1
    assert capsys.readouterr().err == ""


def test_content_decides_what_is_rebuilt(target, tmp_path):
    original = build(target)
    (tmp_path / "inner.h").write_text("#define ANSWER 2\n")
    assert answer(target) == 2
    (tmp_path / "inner.h").write_text("#define ANSWER 1\n")
    assert build(target) == original
    assert build(replace(target, identity="another compiler")) != original
    assert build(replace(target, compile=(*target.compile, "-O1"))) != original


def test_a_failed_build_shows_the_compilers_message_and_caches_nothing(target, cache):
    with pytest.raises(BuildError, match=r"(?s)a tiny library failed.*out of order"):
        build(replace(target, units={"tiny.cpp": "#error out of order\n"}))
    assert {path.suffix for path in cache.iterdir()} <= {".lock"}


def test_concurrent_builds_compile_once(target, tmp_path):
    counting = script(tmp_path / "counting", f'echo >> {tmp_path}/compiles; sleep 0.2; exec "$@"')
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(answer, [replace(target, compile=(counting, *target.compile))] * 4))
    assert answers == [1] * 4
    assert (tmp_path / "compiles").read_text() == "\n"


def test_a_killed_build_neither_blocks_nor_spoils_the_next(target, tmp_path, cache):
    started = tmp_path / "started"
    stalls_once = (
        f'[ -e {started} ] && exec "$@"; echo $$ > {started}.new; mv {started}.new {started}; exec sleep 60'
    )
    target = replace(target, link=(script(tmp_path / "linker", stalls_once), *target.link))
    (tmp_path / "target").write_bytes(pickle.dumps(target))
    code = "import pickle, poolkernels.build as b; b.build(pickle.load(open('target', 'rb')))"
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, start_new_session=True) as builder:
        while not started.exists():
            assert builder.poll() is None
            time.sleep(0.02)
        os.killpg(builder.pid, signal.SIGKILL)
    try:
        assert answer(target) == 1
    finally:
        os.kill(int(started.read_text()), signal.SIGKILL)
    assert not [path for path in cache.iterdir() if path.is_dir()]


def test_an_unwritable_cache_says_what_to_set(target, cache):
    # Unlike a folder's permissions, a file in its place also stops root.
    cache.touch()
    with pytest.raises(BuildError, match="Set POOLKERNELS_CACHE to a writable folder"):
        build(target)


def test_where_the_cache_is(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("POOLKERNELS_CACHE", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert cache_folder() == tmp_path / ".cache/poolkernels"
    monkeypatch.setenv("XDG_CACHE_HOME", "/xdg")
    assert cache_folder() == Path("/xdg/poolkernels")
    monkeypatch.setenv("POOLKERNELS_CACHE", "~/kernels")
    assert cache_folder() == tmp_path / "kernels"


def test_a_missing_or_old_compiler_says_what_to_install(monkeypatch, tmp_path):
    find = toolchain.host_compiler.__wrapped__
    monkeypatch.setenv("CXX", str(tmp_path / "g++"))
    with pytest.raises(BuildError, match=r"no C\+\+ compiler.*apt install g\+\+"):
        find()
    script(tmp_path / "g++", "echo '#define __GNUC__ 9'")
    with pytest.raises(BuildError, match=r"g\+\+ 9, which is too old.*g\+\+ 11 or newer"):
        find()


def test_a_compiler_may_be_named_by_a_relative_path(target, monkeypatch, tmp_path):
    script(tmp_path / "bin/cxx", f'exec {target.compile[0]} "$@"')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CXX", "bin/cxx -O1")
    command = toolchain.host_compiler.__wrapped__().command
    assert answer(replace(target, compile=(*command, "-fPIC", "-shared"), link=None)) == 1


def test_a_missing_nvrtc_or_an_old_cuda_says_what_to_install(monkeypatch):
    find = toolchain.cuda_library.__wrapped__
    monkeypatch.setattr(torch.version, "cuda", "12.6")
    with pytest.raises(BuildError, match=r"built for CUDA 12\.8 or newer, and this one is for 12\.6"):
        find("nvrtc")
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(sys, "path", [])
    with pytest.raises(BuildError, match=r"needs libnvrtc.*\[inspect\] extra"):
        find("nvrtc")


def test_beside_a_cuda_build_of_torch_the_loaded_runtime_is_taken(monkeypatch):
    runtime = toolchain.cuda_library("cudart")
    ctypes.CDLL(runtime)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(sys, "path", [])
    assert toolchain.cuda_library.__wrapped__("cudart") == runtime


def test_a_cuda_kernel_needs_no_toolkit_and_its_errors_are_shown(cache, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert (
        build(targets.cuda_kernel("cuda/gather.cu", "Gather<float>", "sm_90")).read_bytes()[:4] == b"\x7fELF"
    )
    with pytest.raises(BuildError, match='identifier "nothing" is undefined'):
        build(targets.cuda_kernel("cuda/gather.cu", "Gather<nothing>", "sm_90"))


def test_a_failed_kernel_build_is_tried_again_and_a_new_thread_builds_nothing():
    code = """
import concurrent.futures, pytest, torch, poolkernels
def no_compiler(*_):
    raise poolkernels.BuildError("install a compiler")
def pool():
    return poolkernels.max_pool1d(torch.ones(1, 2), 2).item()
working, poolkernels.targets.requested = poolkernels.targets.requested, no_compiler
with pytest.raises(RuntimeError, match="install a compiler"):
    pool()
poolkernels.targets.requested = working
print(pool())
poolkernels.targets.requested = no_compiler
print(concurrent.futures.ThreadPoolExecutor().submit(pool).result())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["1.0", "1.0"]


def test_ctrl_c_during_a_kernel_build_is_not_swallowed():
    code = """
import signal, torch, poolkernels
signal.signal(signal.SIGINT, signal.default_int_handler)
poolkernels.targets.requested = lambda *_: signal.raise_signal(signal.SIGINT)
try:
    poolkernels.max_pool1d(torch.ones(1, 2), 2)
except Exception:
    print("carried on")
print("and on")
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == -signal.SIGINT
    assert "and on" not in result.stdout


def test_importing_needs_no_compiler_and_builds_nothing(cache):
    code = "import poolkernels, torch; print('imported', flush=True); poolkernels.maximum(*torch.ones(2, 1))"
    environment = {**os.environ, "CXX": "no-such-compiler"}
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert result.stdout == "imported\n"
    assert "BuildError: poolkernels compiles its kernels on first use" in result.stderr
    assert not cache.exists()


def test_probing_for_names_starts_no_build(monkeypatch):
    monkeypatch.setattr(native, "library", pytest.fail)
    assert not hasattr(native, "anything")
    assert not hasattr(direct, "anything")


def test_without_pythons_headers_calls_go_through_torch_ops(monkeypatch, tmp_path):
    poolkernels.maximum(torch.ones(1), torch.ones(1))
    assert (
        direct.extremum is not calls.extremum or not Path(sysconfig.get_path("include"), "Python.h").exists()
    )
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(tmp_path))
    assert "direct.cpp" not in "".join(targets.torch_ops().units.values())
    monkeypatch.setattr(native, "library", object)
    monkeypatch.delattr(direct, "extremum")
    assert poolkernels.maximum(torch.ones(1), torch.zeros(1)).item() == 1
    assert direct.extremum is calls.extremum
