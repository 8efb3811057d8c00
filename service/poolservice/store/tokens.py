"""Access tokens. Only their hashes are stored."""

import secrets
import time
from hashlib import sha256
from typing import NamedTuple

import sqlalchemy as sa
from pydantic import TypeAdapter, ValidationError

from poolservice.errors import InvalidInput
from poolservice.run_format import Name
from poolservice.store.database import Database
from poolservice.store.schema import tokens


class Grant(NamedTuple):
    """What a token allows."""

    project: str | None  # None is every project.
    read_only: bool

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


def find_grant(database: Database, token: str) -> Grant | None:
    query = sa.select(tokens.c.project, tokens.c.read_only).filter_by(digest=_digest(token))
    with database.reading() as connection:
        row = connection.execute(query).first()
    return Grant(*row) if row else None


def _digest(token: str) -> bytes:
    # 256 random bits cannot be guessed, so a slow hash would add nothing.
    return sha256(token.encode(errors="replace")).digest()
