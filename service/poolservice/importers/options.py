"""What the user says about an import. The command's options and the endpoint's parameters are these."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from poolservice import limits
from poolservice.errors import InvalidInput
from poolservice.fields import Name, Sha, Time, WebAddress
from poolservice.importers.choices import DecimalMark, FormatName

_Rules = Annotated[list[Name], Field(max_length=limits.ENTRIES_PER_MAP)]


class ImportOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    project: Name | None = None
    format: FormatName | None = Field(default=None, description="By default it is told from the content.")
    commit: Sha | None = Field(default=None, description="A history keeps its own commits.")
    parent: list[Sha] = Field(default=[], max_length=limits.PARENTS_PER_COMMIT, description="Of `commit`.")
    time: Time | None = Field(default=None, description="Of `commit`.")
    branch: Name | None = None
    repository: WebAddress | None = Field(default=None, description="Its web page, for links to commits.")
    clean: bool = Field(default=False, description="Count the results though the tree was dirty.")
    machine: Name | None = None
    device: Name | None = None
    impl: Name | None = Field(default=None, description="Where the file names none.")
    unit: Name | None = Field(default=None, description="Where the file names none.")
    better: _Rules = Field(default=[], description="`lower` or `higher`, or `PATTERN=higher` for some cases.")
    column: _Rules = Field(default=[], description="`HEADER=ROLE`, for plain CSV.")
    decimal: DecimalMark | None = Field(default=None, description="For CSV whose numbers do not show it.")

    @field_validator("better")
    @classmethod
    def _check_directions(cls, rules: list[str]) -> list[str]:
        if any(rule.rpartition("=")[2] not in ("lower", "higher") for rule in rules):
            raise ValueError("write lower, higher, PATTERN=lower or PATTERN=higher")
        return rules


def checked_options(**given: Any) -> ImportOptions:
    try:
        options = ImportOptions(**given)
    except ValidationError as error:
        raise InvalidInput.from_pydantic(error.errors(include_input=False)) from None
    if (options.parent or options.time) and not options.commit:
        raise InvalidInput("commit", "a parent or a time describes a commit, so name that too")
    return options
