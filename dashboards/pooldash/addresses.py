"""A view's state as a query string. Defaults are left out, so links stay short."""

from typing import Annotated, Any, ClassVar, Self
from urllib.parse import urlencode

from pydantic import BaseModel, Field, model_validator

from poolservice.fields import Name

Id = Annotated[int, Field(ge=1, lt=2**31)]
_MAX_FILTERS = 100
_MAX_TEXT = 1000


def link(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    encoded = urlencode(given, doseq=True, safe="=,")
    return f"{path}?{encoded}" if encoded else path


class Address(BaseModel):
    path: ClassVar[str]

    project: Name | None = None
    page: int = Field(default=1, ge=1, le=10**6)

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, query: dict[str, Any]) -> dict[str, Any]:
        """A form sends its empty fields too."""
        return {name: value for name, value in query.items() if value != ""}

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def link(self, **changes: object) -> str:
        """Link to this view with some changes, on its first page unless they name another."""
        return link(self.path, **self.but(**{"page": 1, **changes}).model_dump(exclude_defaults=True))

    def hidden_fields(self, *leave_out: str) -> list[tuple[str, object]]:
        """Return what a form must send along to keep the rest of the view."""
        fields = self.model_dump(exclude={"page", *leave_out}, exclude_defaults=True)
        return [
            (name, value)
            for name, values in fields.items()
            for value in (values if isinstance(values, list) else [values])
        ]


class Filtered(Address):
    """A list that can be narrowed and sorted."""

    q: str = Field(default="", max_length=_MAX_TEXT)
    only: list[Annotated[str, Field(max_length=_MAX_TEXT)]] = Field(default=[], max_length=_MAX_FILTERS)
    sort: str = Field(default="", max_length=20)

    def narrowed(self, terms: list[str]) -> Self:
        """Add filters in place of those on their axes, which they would only widen."""
        axes = {term.partition("=")[0] for term in terms}
        return self.but(only=[*(term for term in self.only if term.partition("=")[0] not in axes), *terms])

    def toggle(self, term: str) -> str:
        """Link to this view with the filter `AXIS=VALUE` added or taken away."""
        kept = [other for other in self.only if other != term]
        return self.link(only=kept if term in self.only else [*kept, term])
