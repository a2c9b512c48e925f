"""Templates, static files, and the headers that keep users' text from ever being code."""

import mimetypes
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from aiohttp import hdrs, web
from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template
from markupsafe import Markup

from shiftbell_hub.pages import drawing, formats, paths

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}

_HERE = Path(__file__).parent


class _Asset(NamedTuple):
    body: bytes
    content_type: str | None
    url: str  # changes with the body, so a browser may keep it for good


def render(template: str, /, **context: object) -> Markup:
    return Markup(templates()[f"{template}.html"].render(context))


def html(text: str, status: int = 200) -> web.Response:
    body = text.encode(errors="replace")
    return web.Response(
        body=body, status=status, content_type="text/html", charset="utf-8", headers=HEADERS
    )


def document(title: str, main: Markup, status: int = 200, **frame: object) -> web.Response:
    return html(render("layout", title=title, main=main, **frame), status)


def redirect(location: str) -> web.Response:
    return web.Response(status=303, headers=HEADERS | {"Location": location})


async def serve_asset(request: web.Request) -> web.Response:
    if not (asset := _assets().get(request.match_info["name"])):
        raise web.HTTPNotFound
    response = web.Response(body=asset.body, content_type=asset.content_type, headers=HEADERS)
    response.headers[hdrs.CACHE_CONTROL] = "max-age=31536000, immutable"
    return response


@cache
def templates() -> dict[str, Template]:
    environment = Environment(
        loader=FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        auto_reload=False,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=formats.visible,
    )
    environment.filters.update(formats.FILTERS)
    urls = {name: asset.url for name, asset in _assets().items()}
    environment.globals.update(at=paths, draw=drawing, static=urls)
    return {name: environment.get_template(name) for name in environment.list_templates()}


@cache
def _assets() -> dict[str, _Asset]:
    found = {}
    for path in (_HERE / "static").iterdir():
        body = path.read_bytes()
        url = f"/static/{path.name}?v={blake2b(body, digest_size=6).hexdigest()}"
        found[path.name] = _Asset(body, mimetypes.types_map.get(path.suffix), url)
    return found
