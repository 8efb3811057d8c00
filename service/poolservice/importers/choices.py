"""The words that options take. Nothing is imported here, so that `--help` can list them."""

from typing import Literal

FormatName = Literal[
    "google-benchmark",
    "google-benchmark-csv",
    "pytest-benchmark",
    "nvbench",
    "asv",
    "pytorch-v3",
    "bencher",
    "github-action-benchmark",
    "csv",
    "poolbench",
    "poolbench-csv",
]
DecimalMark = Literal["point", "comma"]
