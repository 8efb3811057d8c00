"""Styles, scripts and Plotly's bundle. Their addresses hold a version, so browsers keep them for good."""

import gzip
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from zlib import crc32

from fastapi import APIRouter, HTTPException, Request, Response

_OWN = {file.name: file for file in (Path(__file__).parent / "static").iterdir()}
_PLOTLY = "plotly.min.js"
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

router = APIRouter()


@cache
def asset_url(name: str) -> str:
    version = distribution("plotly").version if name == _PLOTLY else f"{crc32(_content(name)):x}"
    return f"/static/{name}?v={version}"


@cache
def _content(name: str) -> bytes:
    if name == _PLOTLY:  # Found without importing plotly, which is slow.
        return Path(str(distribution("plotly").locate_file(f"plotly/package_data/{name}"))).read_bytes()
    return _OWN[name].read_bytes()


@cache
def _compressed(name: str) -> bytes:
    return gzip.compress(_content(name), compresslevel=4)


@router.get("/static/{name}")
def asset(request: Request, name: str) -> Response:
    if name != _PLOTLY and name not in _OWN:
        raise HTTPException(404)
    headers = {"Cache-Control": "public, max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    media_type = _TYPES[Path(name).suffix]
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(_compressed(name), 200, headers | {"Content-Encoding": "gzip"}, media_type)
    return Response(_content(name), 200, headers, media_type)
