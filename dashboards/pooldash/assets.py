"""Styles, scripts and Plotly's bundle. Their addresses hold a version, so browsers keep them for good."""

import gzip
import re
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from zlib import crc32

from fastapi import APIRouter, HTTPException, Request, Response

_OWN = {file.name: file for file in (Path(__file__).parent / "static").iterdir()}
_PLOTLY = "plotly.min.js"
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# The bundle ends by starting some fifty kinds of chart, which holds a page for a second. Ours are
# scatter charts, which are part of its core.
_OTHER_KINDS_OF_CHART = re.compile(rb"\.register\(\[(?:[\w$]+\(\),?){40,}")

router = APIRouter()


@cache
def asset_url(name: str) -> str:
    return f"/static/{name}?v={crc32(_content(name)):x}"


@cache
def _content(name: str) -> bytes:
    if name == _PLOTLY:  # Found without importing plotly, which is slow.
        bundle = Path(str(distribution("plotly").locate_file(f"plotly/package_data/{name}")))
        return _OTHER_KINDS_OF_CHART.sub(b".register([", bundle.read_bytes())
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
