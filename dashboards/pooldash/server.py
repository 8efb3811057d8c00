"""Put the API and the pages together, and serve them."""

import ctypes
import gc
import platform
import socket
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address

import uvicorn
from fastapi import FastAPI

from pooldash.pages import add_pages
from poolservice.api.access import Access, is_loopback
from poolservice.api.app import create_api
from poolservice.errors import InvalidInput
from poolservice.store import Store

_ALLOCATIONS_PER_COLLECTION = 100_000
_M_ARENA_MAX = -8  # From <malloc.h>.


def create_app(store: Store, *, host: str = "127.0.0.1", private: bool = False) -> FastAPI:
    """Build the application for the address it will listen on. Off loopback, reads need a token too."""
    access = Access(store, trusts_local_readers=is_loopback(host) and not private)
    app = create_api(access)
    add_pages(app, access)
    return app


def serve(
    store: Store,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    private: bool = False,
    on_ready: Callable[[str], object] = print,
) -> None:
    """Serve until interrupted. `on_ready` gets the URL once it listens. Port 0 is any free one."""
    app = create_app(store, host=host, private=private)
    with _listen(host, port) as listener, suppress(KeyboardInterrupt):
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5))
        _tune_memory()
        on_ready(_url(listener))
        server.run([listener])


def _tune_memory() -> None:
    # A large run is a million small objects with no cycles. Scanning them again and again is waste.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    if platform.libc_ver()[0] == "glibc":
        # It would give each thread a heap of its own, and keep each as large as it ever was.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise InvalidInput(
            f"{host}:{port}", f"cannot listen there ({error}); try another --host or --port"
        ) from None
    # asyncio sets this only on sockets it made. Without it, every reply on a kept connection waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if ip_address(host).is_unspecified:
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
