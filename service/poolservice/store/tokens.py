"""Access tokens. Only their hashes are stored."""

import secrets
import time
from hashlib import sha256
from typing import NamedTuple

import sqlalchemy as sa
from pydantic import TypeAdapter, ValidationError

from poolservice.errors import InvalidInput, NotFound
from poolservice.fields import Name
from poolservice.store.database import Database
from poolservice.store.schema import tokens


class Grant(NamedTuple):
    """What a token allows."""

    project: str | None  # None is every project.
    read_only: bool


class Token(NamedTuple):
    """All that is known of a token, which is not its secret."""

    id: int
    name: str
    project: str | None  # None is every project.
    read_only: bool
    created: float
    revoked: float | None

    def covers(self, project: str) -> bool:
        return self.project in (None, project)


def create_token(database: Database, name: str, grant: Grant) -> str:
    try:
        TypeAdapter(dict[str, Name | None]).validate_python({"name": name, "project": grant.project})
    except ValidationError as error:
        raise InvalidInput.from_pydantic(error.errors()) from None
    token = f"pb_{secrets.token_urlsafe(32)}"
    row = {"name": name, "digest": _digest(token), "created": time.time(), **grant._asdict()}
    with database.writing("tokens") as connection:
        connection.execute(sa.insert(tokens), row)
    return token


def find_token(database: Database, secret: str) -> Token | None:
    """Return the token that a caller sent, unless it is unknown or revoked."""
    return next(iter(_tokens(database, digest=_digest(secret), revoked=None)), None)


def list_tokens(database: Database) -> list[Token]:
    return _tokens(database)


def revoke_token(database: Database, which: str) -> Token:
    """Revoke the token that has this number, this name or this secret."""
    live = _tokens(database, revoked=None)
    found = _tokens(database, digest=_digest(which), revoked=None) or [
        token for token in live if which in (str(token.id), token.name)
    ]
    # `which` may be a secret, so no message repeats it.
    if not found:
        raise NotFound("token", "no live token has that number or name; see `poolbench token list`")
    if len(found) > 1 and not (found := [token for token in found if which == str(token.id)]):
        raise InvalidInput("token", "several have that name; give a number from `poolbench token list`")
    with database.writing("tokens") as connection:
        connection.execute(sa.update(tokens).filter_by(id=found[0].id).values(revoked=time.time()))
    return found[0]


def _tokens(database: Database, **where: object) -> list[Token]:
    query = sa.select(*tokens.c[Token._fields]).where(*(tokens.c[key] == where[key] for key in where))
    with database.reading() as connection:
        return list(map(Token._make, connection.execute(query.order_by(tokens.c.id))))


def _digest(token: str) -> bytes:
    # 256 random bits cannot be guessed, so a slow hash would add nothing.
    return sha256(token.encode(errors="replace")).digest()
