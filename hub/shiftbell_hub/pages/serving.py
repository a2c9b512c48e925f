"""Turns a page's function into an answer: the whole document, or only its part that changes."""

import logging
from collections.abc import Awaitable, Callable
from typing import NamedTuple
from urllib.parse import quote, unquote

from aiohttp import web
from aiohttp.typedefs import Handler
from markupsafe import Markup

from shiftbell.api.access import ListEnvironments
from shiftbell.errors import NotFoundError, ShiftbellError, UnauthenticatedError
from shiftbell.times import to_datetime
from shiftbell_hub.hub import Hub
from shiftbell_hub.pages import login
from shiftbell_hub.pages.formats import clipped
from shiftbell_hub.pages.rendering import document, html, redirect, render
from shiftbell_hub.pages.sharing import Sharing
from shiftbell_hub.pages.visit import REFRESH_HEADER, View, Visit

log = logging.getLogger(__name__)

type Responder = Callable[[Hub, web.Request], Awaitable[web.StreamResponse]]

MOST_FORM_BYTES = 16 * 1024
_NOTICE_COOKIE = "shiftbell-notice"
_LONGEST_NOTICE = 400


class _Rendered(NamedTuple):
    title: str
    env: str
    main: Markup


def guarded(hub: Hub, respond: Responder) -> Handler:
    """Whatever goes wrong is answered with a page that says so."""

    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            return await respond(hub, request.clone(client_max_size=MOST_FORM_BYTES))
        except web.HTTPException, ConnectionError:
            raise
        except UnauthenticatedError:
            is_refresh = REFRESH_HEADER in request.headers
            return html("", 401) if is_refresh else login.to_login(request)
        except ShiftbellError as error:
            message, status = str(error), error.status
        except Exception:
            log.exception("A page failed.")
            message, status = "The hub failed; its log says why.", 500
        main = render("error", message=message, status=status)
        return document("Cannot show this", main, status)

    return handle


async def no_such_page(hub: Hub, request: web.Request) -> web.Response:
    raise NotFoundError("There is no page at this address.")


def for_visitors(respond: Callable[[Visit], Awaitable[web.StreamResponse]]) -> Responder:
    async def identify(hub: Hub, request: web.Request) -> web.StreamResponse:
        if request.method == "POST":
            login.require_own_origin(hub, request)
        return await respond(Visit(hub, await login.caller_of(hub, request), request))

    return identify


def page(gather: Callable[[Visit], Awaitable[View]]) -> Responder:
    async def make(visit: Visit) -> _Rendered:
        view = await gather(visit)
        now = to_datetime(visit.hub.clock.now())
        main = render(view.template, visit=visit, env=view.env, now=now, **view.facts)
        return _Rendered(view.title, view.env, main)

    async def respond(visit: Visit) -> web.Response:
        key = visit.audience, visit.request.host, visit.request.raw_path
        sharing = visit.hub.part(Sharing)
        title, env, main = await sharing.get(key, lambda: make(visit), reuse=visit.is_refresh)
        if visit.is_refresh:
            return html(main)
        tone, _, notice = unquote(visit.request.cookies.get(_NOTICE_COOKIE, "")).partition(":")
        response = document(
            f"{title} \N{MIDDLE DOT} {env}",
            main,
            caller=visit.caller,
            env=env,
            envs=[each.name for each in await visit.ask(ListEnvironments())],
            section=gather.__name__,
            notice=notice,
            refused=tone == "refused",
        )
        if notice:
            response.del_cookie(_NOTICE_COOKIE)
        return response

    return for_visitors(respond)


def back_to(location: str, notice: str, *, refused: bool = False) -> web.Response:
    """The next page shows the notice, once."""
    response = redirect(location)
    value = f"{'refused' if refused else 'done'}:{clipped(notice, _LONGEST_NOTICE)}"
    response.set_cookie(_NOTICE_COOKIE, quote(value), max_age=600, httponly=True, samesite="Strict")
    return response
