"""The other end of pipelines and alerts."""

from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import TestServer


@asynccontextmanager
async def web_server(bodies=None):
    """It answers a path with that path's body, or else with none."""

    async def respond(request):
        await request.read()
        return web.Response(text=(bodies or {}).get(request.path))

    app = web.Application(client_max_size=2**30)
    app.router.add_route("*", "/{path:.*}", respond)
    async with TestServer(app, access_log=None) as server:
        yield str(server.make_url("/"))


def as_webhook(url):
    """As an alert names it."""
    return url.replace("http:", "json:")
