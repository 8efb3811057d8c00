"""The package works outside the checkout, from a wheel and from a git URL."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("poolkernels", "poolbench", "poolservice", "pooldash")


def pip(*arguments):
    subprocess.run(
        [sys.executable, "-m", "pip", *arguments, "-q", "--no-deps", "--no-build-isolation"], check=True
    )


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_run_and_serve_in_an_empty_folder(source, tmp_path):
    site, folder = tmp_path / "site", tmp_path / "empty"
    folder.mkdir()
    if source == "wheel":
        pip("wheel", ROOT, "--wheel-dir", tmp_path)
    pip(
        "install",
        "--target",
        site,
        *(tmp_path.glob("*.whl") if source == "wheel" else [f"git+{ROOT.as_uri()}"]),
    )
    # The copy comes before the development install, which supplies only the dependencies.
    there = {"cwd": folder, "env": {**os.environ, "PYTHONPATH": str(site)}, "text": True}
    for package in PACKAGES:
        assert (site / package / "__init__.py").exists()

    command = site / "bin" / "poolbench"
    measure = [
        command,
        "run",
        "--device",
        "cpu",
        "-k",
        "max_pool2d float32 1x3x8x8",
        "--processes",
        "1",
        "--json",
    ]
    run = json.loads(subprocess.check_output(measure, **there))
    assert {(result["impl"], result["status"]) for result in run["results"]} == {
        ("poolkernels", "ok"),
        ("torch", "ok"),
    }

    with subprocess.Popen([command, "serve", "--port", "0"], stdout=subprocess.PIPE, **there) as server:
        try:
            with httpx.Client(
                base_url=re.search(r"http://\S+", server.stdout.readline())[0], trust_env=False
            ) as client:
                page = client.get("/", follow_redirects=True).raise_for_status().text
                assert "1x3x8x8" in page
                for path in ["/docs", *re.findall(r'<link[^>]* href="([^"]+)"', page)]:
                    client.get(path).raise_for_status()
        finally:
            server.terminate()
