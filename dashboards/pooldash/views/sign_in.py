"""Sign in with a token, and out again."""

import re
from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Depends, Form, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from pooldash.rendering import templates
from pooldash.visit import Visit
from poolservice.errors import ServiceError, Unauthorized

router = APIRouter()


def own_page(address: str) -> str:
    """Return an address on this server, so that no link can send a person elsewhere after signing in."""
    return address.removesuffix("?") if re.fullmatch(r"/[a-z]*(\?[ -~]*)?", address) else "/"


async def unsent_fields(request: Request) -> list[tuple[str, str]]:
    """Return the fields of a form that was refused for want of a session. The sign-in form carries them."""
    fields = (await request.form()).multi_items()
    return [
        (name, value) for name, value in fields if name not in ("token", "next") and isinstance(value, str)
    ]


def form_page(
    back: str, unsent: Sequence[tuple[str, str]] = (), refusal: ServiceError | None = None
) -> HTMLResponse:
    text = templates.get_template("sign_in.html").render(next=own_page(back), unsent=unsent, refusal=refusal)
    status = refusal.status if refusal else 200
    return HTMLResponse(text, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)


@router.get("/sign-in")
def sign_in_page(next: str = "/") -> Response:
    return form_page(next)


@router.post("/sign-in")
def sign_in(
    visit: Visit,
    unsent: Annotated[list[tuple[str, str]], Depends(unsent_fields)],
    token: Annotated[str, Form()] = "",
    next: Annotated[str, Form()] = "/",
) -> Response:
    # After a 307 the browser sends the same fields on, so the refused form gets through.
    response = RedirectResponse(own_page(next), 307 if unsent else 303)
    try:
        visit.site.access.sign_in(visit.request, response, token)
    except Unauthorized:
        return form_page(next, unsent, Unauthorized("token", "That token is unknown or revoked."))
    return response


@router.post("/sign-out")
def sign_out(visit: Visit) -> Response:
    response = RedirectResponse("/", 303)
    visit.site.access.sign_out(visit.request, response)
    return response
