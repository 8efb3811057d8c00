"""Access tokens, and the sessions of browsers that signed in with one. Only their hashes are stored."""

import secrets
import time
from hashlib import sha256
from typing import NamedTuple

import sqlalchemy as sa
from pydantic import TypeAdapter, ValidationError

from poolservice.errors import InvalidInput, NotFound
from poolservice.fields import Name
from poolservice.store.database import Database
from poolservice.store.schema import sessions, tokens

SESSION_SECONDS = 30 * 24 * 3600


class Grant(NamedTuple):
    """What a token allows."""

    project: str | None  # None is every project.
    read_only: bool
    awaits_project: bool  # Its first write sets `project`.


class Token(NamedTuple):
    """All that is known of a token, which is not its secret."""

    id: int
    name: str
    project: str | None  # None is every project.
    read_only: bool
    awaits_project: bool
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


def bind_token(database: Database, token: Token, project: str) -> Token:
    """Limit a token that awaits its project to this one, unless another request has just chosen first."""
    with database.writing("tokens") as connection:
        waiting = sa.update(tokens).filter_by(id=token.id, awaits_project=True)
        connection.execute(waiting.values(project=project, awaits_project=False))
    return _tokens(database, id=token.id)[0]


def start_session(database: Database, token: Token) -> str:
    """Return the secret for a browser's cookie. It is no token, so the API takes no write with it."""
    secret, now = secrets.token_urlsafe(32), time.time()
    with database.writing("tokens") as connection:
        connection.execute(sa.delete(sessions).where(sessions.c.expires <= now))
        row = {"digest": _digest(secret), "token_id": token.id, "expires": now + SESSION_SECONDS}
        connection.execute(sa.insert(sessions), row)
    return secret


def find_session(database: Database, secret: str) -> Token | None:
    """Return the token behind a session, unless the session has ended or the token is revoked."""
    live = sa.select(sessions.c.token_id).filter_by(digest=_digest(secret))
    live = live.where(sessions.c.expires > time.time())
    return next(iter(_tokens(database, id=live.scalar_subquery(), revoked=None)), None)


def end_session(database: Database, secret: str) -> None:
    with database.writing("tokens") as connection:
        connection.execute(sa.delete(sessions).filter_by(digest=_digest(secret)))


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
