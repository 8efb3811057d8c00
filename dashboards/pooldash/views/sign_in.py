"""Sign in with a token, and out again."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from pooldash.rendering import templates
from pooldash.visit import Visit
from poolservice.errors import Unauthorized

router = APIRouter()


def own_page(address: str) -> str:
    """Return an address on this server, so that no link can send a person elsewhere after signing in."""
    return address.removesuffix("?") if re.fullmatch(r"/[a-z]*(\?[ -~]*)?", address) else "/"


def _form(back: str, *, is_refused: bool = False) -> HTMLResponse:
    text = templates.get_template("sign_in.html").render(next=own_page(back), is_refused=is_refused)
    return HTMLResponse(text, 401, {"WWW-Authenticate": "Bearer"}) if is_refused else HTMLResponse(text)


@router.get("/sign-in")
def sign_in_page(next: str = "/") -> Response:
    return _form(next)


@router.post("/sign-in")
def sign_in(visit: Visit, token: Annotated[str, Form()] = "", next: Annotated[str, Form()] = "/") -> Response:
    response = RedirectResponse(own_page(next), 303)
    try:
        visit.site.access.sign_in(visit.request, response, token)
    except Unauthorized:
        return _form(next, is_refused=True)
    return response


@router.post("/sign-out")
def sign_out(visit: Visit) -> Response:
    response = RedirectResponse("/", 303)
    visit.site.access.sign_out(visit.request, response)
    return response
