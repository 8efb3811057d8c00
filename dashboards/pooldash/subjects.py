"""What a page is about: a commit, one run or the shards of a job, and what that is compared with."""

from collections.abc import Hashable
from typing import NamedTuple

from pydantic import field_validator

from pooldash.addresses import Address, link
from poolservice.catalog import Catalog
from poolservice.compare.plan import Plan
from poolservice.compare.stored import prepare
from poolservice.comparison import Revision
from poolservice.errors import NotFound
from poolservice.fields import Name
from poolservice.store.records import StoredRun


class Prepared(NamedTuple):
    head: Revision
    plans: list[Plan]

    def key(self, catalog: Catalog) -> Hashable:
        """Runs never change, so what was made from these ones stays true."""
        return catalog.project.id, catalog.project.epoch, self.head.model_dump_json(), *self.plans


class Subject(Address):
    head: Name | None = None
    base: Name | None = None
    run: Name | None = None
    group: Name | None = None
    machine: Name | None = None
    device: Name | None = None
    base_machine: Name | None = None
    base_device: Name | None = None

    @field_validator("head", "base", mode="before")
    @classmethod
    def _trim(cls, ref: object) -> object:
        """A pasted name often brings a space along, and git allows none in one."""
        return ref.strip() or None if isinstance(ref, str) else ref

    def link_to(self, path: str, **more: object) -> str:
        """Link to another page about the same subject."""
        own = self.model_dump(include=Subject.model_fields.keys() - {"page"})
        return link(path, **own | more)

    def or_latest(self, catalog: Catalog, *, beside_torch: bool = False) -> dict[str, str | None]:
        """Return the fields that say what is meant. Naming nothing means the newest results.

        Pairs do not time torch, so `beside_torch` passes over them if there are other runs.
        """
        named = self.head or self.run or self.group
        return {"project": catalog.project.name} | (
            {} if named else _latest(catalog, self.machine, self.device, beside_torch)
        )

    def prepare(self, catalog: Catalog) -> Prepared:
        return Prepared(*prepare(catalog, **self.model_dump(include=_QUESTION)))


_QUESTION = Subject.model_fields.keys() - Address.model_fields.keys()


def subject_of(catalog: Catalog, run: StoredRun) -> Subject:
    """A shard stands for its whole job."""
    name = catalog.project.name
    return Subject(project=name, group=run.shard_group, run=None if run.shard_group else run.name)


def _latest(
    catalog: Catalog, machine: str | None, device: str | None, beside_torch: bool
) -> dict[str, str | None]:
    """Return the last run's branch at its newest commit. An import or a backfill may end on an older one."""
    ids = {found.id for found in catalog.machines_named(machine, device)}

    def last_run(*sides: str) -> StoredRun | None:
        runs = reversed(catalog.runs.values())
        return next((run for run in runs if run.machine_id in ids and run.side in sides), None)

    sides = ("single",) if beside_torch and last_run("single") else ("single", "head")
    if (run := last_run(*sides)) is None:
        raise NotFound("project", "all its runs were withdrawn; measure it again with `poolbench run`")
    if not run.counts:
        return subject_of(catalog, run).model_dump(include={"run", "group", "machine", "device"})
    line = catalog.branch_line(run.branch or catalog.default_branch)
    runs = (found for sha in line for found in catalog.by_commit.get(sha, ())) if run.sha in line else ()
    return {
        "head": next((found for found in runs if found.machine_id in ids and found.side in sides), run).sha
    }
