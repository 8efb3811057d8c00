"""What the page shows, gathered for the template. All of its state is in the URL."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlencode

from pydantic import BaseModel, Field

from poolservice.catalog import catalog_of
from poolservice.compare.cache import Brief, ComparisonCache
from poolservice.compare.cases import merge_reruns
from poolservice.compare.plan import Plan
from poolservice.compare.stored import prepare_commits, prepare_run
from poolservice.comparison import Case, Comparison, Revision
from poolservice.measurements import Measurement, format_params, measurements
from poolservice.run_format import Machine, Name, case_key, param_text
from poolservice.store.reader import Reader

ROWS_PER_PAGE = 100
COMMITS_PER_PAGE = 20
_VIEWING_RUNS = 3
# What one request may read to sum up other commits. Later requests do the rest.
_RESULTS_FOR_BRIEFS = 8_000


class Address(BaseModel):
    """The page's query string."""

    project: Name | None = None
    head: Name | None = None
    base: Name | None = None
    run: Name | None = None
    machine: Name | None = None
    q: str = Field(default="", max_length=1000)
    page: int = Field(default=1, ge=1)
    older: int = Field(default=0, ge=0)

    def link(self, **changes: object) -> str:
        return "?" + urlencode(self.model_copy(update=changes).model_dump(exclude_defaults=True))

    def select(self, **selection: object) -> str:
        """Link to another commit or run, keeping the filter and the place in the list."""
        return Address(project=self.project, q=self.q, older=self.older).link(**selection)

    @property
    def json_link(self) -> str:
        asked = self.model_dump(include={"project", "head", "base", "run", "machine"}, exclude_none=True)
        return "/api/v1/compare?" + urlencode(asked)

    def history_link(self, case: Case, sha: str) -> str:
        params = [f"{axis}={param_text(value)}" for axis, value in case.params.items()]
        series = case.model_dump(include={"name", "impl", "machine"})
        return "/api/v1/history?" + urlencode(
            {"project": self.project, **series, "param": params, "head": sha}, True
        )


class Entry(NamedTuple):
    """A line of the commit list."""

    revision: Revision
    link: str
    is_current: bool
    brief: Brief | None


class Row(NamedTuple):
    case: Case
    measurement: Measurement | None


@dataclass(frozen=True)
class View:
    address: Address
    comparison: Comparison
    runs: list[Entry]  # Kept only for viewing.
    commits: list[Entry]
    has_older: bool
    rows: list[Row]
    peers: list[Measurement]
    matching: int


def build_view(reader: Reader, cache: ComparisonCache, project: str, asked: Address) -> View:
    catalog = catalog_of(reader, project)
    shas = catalog.graph.newest_first(catalog.by_commit)
    address = asked.model_copy(update={"project": project})
    if not (address.head or address.run):
        latest = next(reversed(catalog.runs.values()))
        address.head, address.run = (shas[0], None) if latest.counts else (None, latest.name)
    if address.head:
        head, plans = prepare_commits(catalog, address.head, address.base, address.machine)
        address.run = None
    else:
        head, plans = prepare_run(catalog, address.run or "")
        address.base = address.machine = None
    comparison = cache.comparison(reader, catalog, head, plans)

    budget = _RESULTS_FOR_BRIEFS

    def entry(revision: Revision, its_plans: list[Plan], link: str, is_current: bool) -> Entry:
        nonlocal budget
        brief = cache.known_brief(catalog, its_plans)
        cost = sum(run.result_count for plan in its_plans for run in plan.head_runs)
        if brief is None and cost <= budget:
            budget -= cost
            brief = cache.compute_brief(reader, catalog, revision, its_plans)
        return Entry(revision, link, is_current, brief)

    viewing = [run.name for run in reversed(catalog.runs.values()) if not run.counts][:_VIEWING_RUNS]
    matching = _filter(comparison.cases, address.q)
    rows, peers = _rows(reader, plans, matching[(address.page - 1) * ROWS_PER_PAGE :][:ROWS_PER_PAGE])
    return View(
        address=address,
        comparison=comparison,
        runs=[
            entry(*prepare_run(catalog, name), address.select(run=name), name == address.run)
            for name in viewing
        ],
        commits=[
            entry(
                *prepare_commits(catalog, sha), address.select(head=sha), not address.run and sha == head.sha
            )
            for sha in shas[address.older :][:COMMITS_PER_PAGE]
        ],
        has_older=len(shas) > address.older + COMMITS_PER_PAGE,
        rows=rows,
        peers=peers,
        matching=len(matching),
    )


def _filter(cases: list[Case], query: str) -> list[Case]:
    words = query.lower().split()
    if not words:
        return cases
    texts = (f"{c.name} {c.impl} {format_params(c.params)} {c.verdict} {c.machine}".lower() for c in cases)
    return [case for case, text in zip(cases, texts, strict=True) if all(word in text for word in words)]


def _rows(
    reader: Reader, plans: Sequence[Plan], cases: Sequence[Case]
) -> tuple[list[Row], list[Measurement]]:
    """Read the samples of just these cases, and of their peers."""
    keys = [case_key(case.name, case.params) for case in cases]
    found: dict[tuple[str, ...], Measurement] = {}
    for plan in plans:
        name, device = plan.machine.name, plan.machine.device
        results = []
        bandwidths: dict[int, float | None] = {}  # A paired run measures none, so it borrows.
        for run in plan.head_runs:
            for series_id, result in reader.results(run.id, list(dict.fromkeys(keys))).items():
                own = result.copy_bytes_per_s or run.copy_bytes_per_s
                result.copy_bytes_per_s = bandwidths[series_id] = own or bandwidths.get(series_id)
                results.append((series_id, result))
        for row in measurements(merge_reruns(results).values(), Machine(name=name, device=device)):
            found[name, device, row.result.impl, case_key(row.result.name, row.result.params)] = row
    rows = [
        Row(case, found.get((case.machine, case.device, case.impl, key)))
        for case, key in zip(cases, keys, strict=True)
    ]
    return rows, [row for row in found.values() if row.result.role == "peer"]
