import os
from pathlib import Path

import pytest

# Or the tests would behave otherwise in a forge's own jobs, and write to the real job summary.
for name in [name for name in os.environ if name.startswith(("GITHUB_", "GITLAB_", "CI_"))]:
    del os.environ[name]


def pytest_configure(config):
    config.addinivalue_line("markers", "shared_data: reads the folder that POOLBENCH_SHARED names")


def pytest_itemcollected(item):
    if "shared_folder" in getattr(item, "fixturenames", ()):
        item.add_marker("shared_data")


@pytest.fixture(scope="session")
def postgres():
    from real_postgres import running_postgres  # A machine that only checks the GPU may lack the driver.

    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/results.db"
    else:
        with request.getfixturevalue("postgres").database() as url:
            yield url


@pytest.fixture(scope="session")
def shared_folder():
    """Public data that belongs to other people, and so is no part of this repository."""
    if not os.environ.get("POOLBENCH_SHARED"):
        # In CI nobody would notice a skip.
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "POOLBENCH_SHARED does not name the folder of public test data"
        )
    return Path(os.environ["POOLBENCH_SHARED"])
