"""Large request bodies: bounded, unzipped, and held in memory only a few at a time."""

import gzip
import zlib
from collections.abc import Callable
from tempfile import SpooledTemporaryFile
from typing import IO, TypeVar

from anyio import to_thread
from fastapi import Request
from starlette.requests import ClientDisconnect

from poolservice import limits
from poolservice.api.lanes import lanes
from poolservice.errors import InvalidInput, TooLarge, Unavailable, UnknownEncoding

Outcome = TypeVar("Outcome")
READS_OWN_BODY = "poolbench.reads_own_body"
VALUES_PER_BODY = 5_000_000  # A list or an object counts as four.
_WAITING_BYTES = 2**20  # A larger upload waits for its turn on disk.
_SMALL_BYTES = 2 * 2**20


async def alone(request: Request, work: Callable[[], Outcome]) -> Outcome:
    """Do work that holds a large run in memory, in a thread, once no other request does."""
    async with lanes(request).large_run:
        return await to_thread.run_sync(work, limiter=lanes(request).uploads)


async def with_body(request: Request, work: Callable[[bytes], Outcome]) -> Outcome:
    """Call `work` with the unzipped body, in a thread. Check the token first, and return little."""
    is_zipped = _is_zipped(request)
    # A slow sender holds no turn: the whole body is received first.
    with SpooledTemporaryFile(_WAITING_BYTES) as spool:
        await _receive(request, spool)

        def work_if_within(most_bytes: int) -> list[Outcome]:
            body = _read(spool, is_zipped, most_bytes + 1)
            return [work(_not_too_dense(body))] if len(body) <= most_bytes else []

        small_bytes = min(_SMALL_BYTES, limits.BODY_BYTES)
        done = await to_thread.run_sync(work_if_within, small_bytes, limiter=lanes(request).uploads)
        if not done:
            done = await alone(request, lambda: work_if_within(limits.BODY_BYTES))
    if not done:
        raise _too_large()
    return done[0]


def _too_large() -> TooLarge:
    return TooLarge("body", f"it may take {limits.BODY_BYTES // 2**20} MiB unzipped; split it into shards")


def _not_too_dense(body: bytes) -> bytes:
    """Bytes alone do not bound memory: parsed, the three of `[],` take a hundred."""
    if body.count(b",") + 3 * (body.count(b"[") + body.count(b"{")) > VALUES_PER_BODY:
        raise TooLarge("body", f"it may hold {VALUES_PER_BODY:,} values; split it into shards")
    return body


def _is_zipped(request: Request) -> bool:
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "x-gzip"):
        raise UnknownEncoding("Content-Encoding", "send gzip, or leave this header out")
    return encoding != "identity"


async def _receive(request: Request, spool: IO[bytes]) -> None:
    if int(request.headers.get("content-length", 0)) > limits.BODY_BYTES:
        raise _too_large()
    request.scope[READS_OWN_BODY] = True
    try:
        async for chunk in request.stream():
            spool.write(chunk)
            if spool.tell() > limits.BODY_BYTES:
                raise _too_large()
        spool.flush()
    except ClientDisconnect:
        raise InvalidInput("body", "the upload was cut off") from None
    except OSError as error:
        raise Unavailable("server", f"cannot hold the upload: {error.strerror}") from error


def _read(spool: IO[bytes], is_zipped: bool, most_bytes: int) -> bytes:
    spool.seek(0)
    if not is_zipped:
        return spool.read(most_bytes)
    try:
        return gzip.GzipFile(fileobj=spool, mode="rb").read(most_bytes)
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise InvalidInput(
            "body", "Content-Encoding says gzip, but this is not a whole gzip stream"
        ) from None
