"""A pytest plugin that writes each test's outcome and traceback as it ends, so that a time-out loses none."""

import json
from pathlib import Path

import pytest


class Writer:
    def __init__(self, file: Path) -> None:
        self._file = file

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self._write(report)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._write(report)

    def _write(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        line = {"test": report.nodeid, "outcome": report.outcome, "traceback": report.longreprtext}
        with self._file.open("a") as file:
            print(json.dumps(line), file=file)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--outcomes", type=Path, help="a file of JSON lines")


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):  # xdist's workers report to the process that started them.
        config.pluginmanager.register(Writer(config.getoption("outcomes").resolve()))
