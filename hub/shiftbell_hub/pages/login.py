"""Logging in. The cookie holds the token sealed with the hub's key, so every hub accepts it."""

import re
import secrets

import msgspec
from aiohttp import hdrs, web
from cryptography.fernet import InvalidToken

from shiftbell.errors import ForbiddenError, UnauthenticatedError
from shiftbell.times import DAY, MINUTE, SECOND, Millis
from shiftbell_hub.access.tokens import Caller, Tokens
from shiftbell_hub.http import client_address
from shiftbell_hub.hub import Hub
from shiftbell_hub.pages.paths import with_query
from shiftbell_hub.pages.rendering import document, redirect, render
from shiftbell_hub.pages.visit import form_of

LOGIN_LASTS = 30 * DAY
LINK_LASTS = 10 * MINUTE

# Browsers read `//host` and `/\host` as other sites, and drop tabs and line breaks first.
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


class _Pass(msgspec.Struct, array_like=True):
    token: str
    expires_at: Millis


class _Links:
    def __init__(self, hub: Hub) -> None:
        self.by_code: dict[str, _Pass] = {}


def login_link(hub: Hub, base_url: str, token: str) -> str:
    """A link that logs in once, on this hub. It holds a code, since links end up in histories."""
    code = secrets.token_urlsafe(16)
    hub.part(_Links).by_code[code] = _Pass(token, hub.clock.now() + LINK_LASTS)
    return with_query(f"{base_url}/login", code=code)


async def caller_of(hub: Hub, request: web.Request) -> Caller:
    try:
        sealed = request.cookies[_cookie_name(request)]
        held = msgspec.json.decode(hub.keys.unseal(sealed), type=_Pass)
    except KeyError, InvalidToken, ValueError, msgspec.DecodeError:
        raise UnauthenticatedError("Log in first.") from None
    if held.expires_at <= hub.clock.now():
        raise UnauthenticatedError("The login has expired.")
    return await hub.part(Tokens).authenticate(held.token, client_address(hub, request))


def require_own_origin(hub: Hub, request: web.Request) -> None:
    """SameSite alone would let in another port of this host, or a sibling subdomain."""
    if site := request.headers.get("Sec-Fetch-Site"):
        is_own = site == "same-origin"
    else:  # browsers send that header only over HTTPS and to loopback
        own = (f"http://{request.host}", f"https://{request.host}", hub.public_url)
        is_own = request.headers.get(hdrs.ORIGIN) in own
    if not is_own:
        raise ForbiddenError("This request did not come from one of the hub's own pages.")


def to_login(request: web.Request) -> web.Response:
    wanted = request.raw_path if request.method == "GET" and request.path != "/" else None
    return _logged_out(request, with_query("/login", next=wanted))


async def show_login(hub: Hub, request: web.Request) -> web.Response:
    if "code" not in request.query:
        return _form(request)
    link = hub.part(_Links).by_code.pop(request.query["code"], None)
    if link and hub.clock.now() < link.expires_at:
        return await _admit(hub, request, link.token)
    try:
        await caller_of(hub, request)
    except UnauthenticatedError:
        return _form(request, "That link has been used or has expired. Log in with a token.", 401)
    return redirect("/")


async def log_in(hub: Hub, request: web.Request) -> web.Response:
    require_own_origin(hub, request)
    token = (await form_of(request)).get("token", "").strip()
    return await _admit(hub, request, token) if token else _form(request, "Paste a token.", 401)


async def log_out(hub: Hub, request: web.Request) -> web.Response:
    require_own_origin(hub, request)
    return _logged_out(request, "/login")


async def _admit(hub: Hub, request: web.Request, token: str) -> web.Response:
    try:
        caller = await hub.part(Tokens).authenticate(token, client_address(hub, request))
        caller.require_role("viewer")
    except (UnauthenticatedError, ForbiddenError) as error:
        return _form(request, str(error), error.status)
    response = redirect(_destination(request) or "/")
    held = msgspec.json.encode(_Pass(token, hub.clock.now() + LOGIN_LASTS))
    response.set_cookie(
        _cookie_name(request),
        hub.keys.seal(held.decode()),
        max_age=LOGIN_LASTS // SECOND,
        httponly=True,
        samesite="Lax",  # so that the link in an alert opens its page
        secure=request.secure or request.headers.get(hdrs.ORIGIN, "").startswith("https:"),
    )
    return response


def _form(request: web.Request, problem: str = "", status: int = 200) -> web.Response:
    action = with_query("/login", next=_destination(request))
    return document("Log in", render("login", action=action, problem=problem), status)


def _destination(request: web.Request) -> str | None:
    wanted = request.query.get("next", "")
    return wanted if _OWN_PATH.fullmatch(wanted) else None


def _logged_out(request: web.Request, destination: str) -> web.Response:
    response = redirect(destination)
    response.del_cookie(_cookie_name(request))
    return response


def _cookie_name(request: web.Request) -> str:
    """Cookies ignore ports, and two hubs on one host must not log each other out."""
    port = re.search(r":([0-9]{1,5})$", request.host)
    return f"shiftbell-{port[1]}" if port else "shiftbell"
