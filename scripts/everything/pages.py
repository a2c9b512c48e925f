"""Every page and button, and the routes that are not part of the API."""

import aiohttp

from bench_queries import BUSY, ENV
from everything.calls import ROUNDS
from everything.stage import QUICK, SLOW
from shiftbell.wire.session import LINK_PATH
from shiftbell_hub.pages.timeline import SCALES

PAGES = [
    "/",
    "/login",
    "/healthz",
    "/env/{env}",
    "/env/{env}?q=job-1",
    *(f"/env/{{env}}/timeline?range={scale}" for scale in SCALES),
    "/env/{env}/fleet",
    "/env/{env}/events",
    "/env/{env}/readers",
    "/env/{env}/schedules/{name}",
    "/runs/{run_id}",
    "/runs/{run_id}?q=nowhere",
    "/runs/{run_id}/download",
]


async def every_page(stage):
    await stage.open_hub()
    jar = aiohttp.CookieJar(unsafe=True)  # which allows a host that is an IP address
    async with aiohttp.ClientSession(
        stage.url, cookie_jar=jar, headers={"Origin": stage.url}
    ) as browser:

        async def visit(verb, address, form=None, headers=None, statuses=range(200, 400), **parts):
            async def fetch():
                path = address.format_map({"env": ENV, "name": BUSY, "run_id": "long-run"} | parts)
                options = {"data": form, "headers": headers, "allow_redirects": False}
                async with browser.request(verb, path, **options) as response:
                    await response.read()
                assert response.status in statuses, (address, response.status)
                assert "/login?" not in response.headers.get("Location", ""), address
                assert "refused" not in response.headers.get("Set-Cookie", ""), address

            stage.routes.add(f"{verb} {address.partition('?')[0]}")
            action = f" ({form['action']})" if form and "action" in form else ""
            await stage.time(f"{verb} {address}{action}", fetch())

        for turn in range(ROUNDS):
            await visit("POST", "/login", {"token": stage.token})
            for address in PAGES:
                await visit("GET", address)
            await visit("GET", "/static/{name}", name="pages.css")
            await visit("GET", "/{path}", statuses=[404], path="nowhere")
            await visit("GET", "/metrics", headers=stage.client.headers)
            await stage.client.apply(stage.live_schedules(f"page {turn}"), deploy_to=ENV)
            for action in ("invoke", "pause", "resume", "rollback"):
                await visit("POST", "/env/{env}/schedules/{name}", {"action": action}, name=QUICK)
            running = await stage.client.invoke(SLOW, ENV)
            await visit("POST", "/runs/{run_id}/cancel", run_id=running.run_id)
            await visit("POST", "/logout")
            await _open_link(stage)


async def _open_link(stage):
    token = (await stage.client.create_token("agent", ENV)).token
    opening = stage.client.session.ws_connect(
        stage.url + LINK_PATH, headers={"Authorization": f"Bearer {token}"}
    )
    stage.routes.add(f"GET {LINK_PATH}")
    await (await stage.time(f"GET {LINK_PATH}", opening)).close()
