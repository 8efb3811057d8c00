"""What the runner and its workers say to each other: JSON messages over a socket."""

import json
import os
import socket
from typing import Any, Literal, TypedDict

# Modules that the worker itself stands in for.
COMPILED_TORCH, ONNX_RUNTIME, CUDNN = "torch.compile", "onnxruntime", "cudnn"

# `once` is for peers: one look at plain values, after timing.
Checks = Literal["all", "once", "none"]
# Why a worker turned a request down.
Refusal = Literal[
    "no_module", "no_function", "foreign_code", "invalid_case", "own_reference", "no_device", "raised"
]


class HelperFile(TypedDict):
    path: str
    content: str  # Its bytes, as Latin-1.


class Source(TypedDict):
    """Where one side's code comes from."""

    module: str
    root: str | None  # The import root. None means whatever is installed.
    directory: str  # The worker's current directory.
    checkout: str | None
    sealed_from: str | None  # The user's tree. No code may come from it, except from `checkout` inside it.
    extensions: str | None  # torch builds extensions by name, so two sides need a folder each.
    helpers: dict[str, HelperFile]  # The files of the suite's `reference` and `inputs`, by module.


class CaseSpec(TypedDict):
    op: str
    shapes: list[list[int]]
    dtype: str
    layout: str
    backward: bool
    threads: int | None
    args: dict[str, Any]
    reference: str | None
    inputs: str | None
    tolerance: dict[str, float] | None
    waive: list[str]


class Survey(TypedDict):
    """An interpreter and its device."""

    device: str  # "cpu" or "cuda:N".
    gpu_name: str | None
    gpu_uuid: str | None
    versions: dict[str, str]


class Opened(TypedDict):
    fault: str | None
    call_s: float
    bytes_moved: int


class Closed(TypedDict):
    fault: str | None
    peak_memory_bytes: int | None
    clocks: dict[str, float]
    notes: list[str]


class Refused(Exception):
    """A request that could not be met."""

    def __init__(self, why: Refusal, message: str) -> None:
        super().__init__(message)
        self.why = why


class Channel:
    """One JSON message a line. Each side waits for the other's answer before it speaks again."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._received = b""
        self._owner = os.getpid()

    def send(self, message: Any) -> None:
        if os.getpid() != self._owner:
            os._exit(0)  # A kernel forked and returned in both processes. Only the original may answer.
        self.connection.sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> Any:
        """Raise EOFError if the other side is gone. After a timeout it may be called again."""
        while not self._received.endswith(b"\n"):
            chunk = self.connection.recv(65536)
            if not chunk:
                raise EOFError
            self._received += chunk
        line, self._received = self._received, b""
        return json.loads(line)
