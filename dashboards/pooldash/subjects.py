"""What a page is about: a commit, one run or the shards of a job, and what that is compared with."""

from collections.abc import Hashable
from typing import NamedTuple

from pooldash.addresses import Address, link
from poolservice.catalog import Catalog
from poolservice.compare.plan import Plan
from poolservice.compare.stored import prepare_commits, prepare_group, prepare_machines, prepare_run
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

    def link_to(self, path: str, **more: object) -> str:
        """Link to another page about the same subject."""
        own = self.model_dump(include=Subject.model_fields.keys() - {"page"})
        return link(path, **own | more)

    def or_latest(self, catalog: Catalog) -> dict[str, str | None]:
        """Return the fields that say what is meant. Naming nothing means the newest results."""
        named = self.head or self.run or self.group
        return {"project": catalog.project.name} | ({} if named else _latest(catalog))

    def prepare(self, catalog: Catalog) -> Prepared:
        if not self.head:
            found = prepare_group(catalog, self.group) if self.group else prepare_run(catalog, self.run or "")
        elif self.base_machine or self.base_device:
            machine = catalog.one_machine(self.machine, self.device, "machine")
            other = catalog.one_machine(self.base_machine, self.base_device, "base_machine")
            found = prepare_machines(catalog, self.head, self.base, machine, other)
        else:
            found = prepare_commits(catalog, self.head, self.base, self.machine, self.device)
        return Prepared(*found)


def subject_of(catalog: Catalog, run: StoredRun) -> Subject:
    """A shard stands for its whole job."""
    name = catalog.project.name
    return Subject(project=name, group=run.shard_group, run=None if run.shard_group else run.name)


def _latest(catalog: Catalog) -> dict[str, str | None]:
    """Return the last run's branch at its newest commit. An import or a backfill may end on an older one."""
    run = next(reversed(catalog.runs.values()), None)
    if run is None:
        raise NotFound("project", "all its runs were withdrawn; measure it again with `poolbench run`")
    if not run.counts:
        return subject_of(catalog, run).model_dump(include={"run", "group"})
    line = catalog.branch_line(run.branch or catalog.default_branch)
    return {"head": next(filter(catalog.is_measured, line)) if run.sha in line else run.sha}
