"""Programs that check files for other systems. CI has them all, and elsewhere a test may go without."""

import os
import shutil

import pytest


def program(name):
    path = shutil.which(name)
    if path is None and os.environ.get("CI") != "true":
        pytest.skip(f"{name} is not on PATH")
    assert path, f"CI needs {name} on PATH"
    return path
