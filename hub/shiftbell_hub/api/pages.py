"""Where the pages are served."""

from aiohttp import web

from shiftbell.api.base import PREFIX
from shiftbell_hub.endpoints import mounts
from shiftbell_hub.hub import Hub
from shiftbell_hub.pages import actions, events, fleet, login, overview, run, schedule, timeline
from shiftbell_hub.pages.rendering import serve_asset, templates
from shiftbell_hub.pages.serving import Responder, for_visitors, guarded, no_such_page, page

_ROUTES: list[tuple[str, str, Responder]] = [
    ("GET", "/login", login.show_login),
    ("POST", "/login", login.log_in),
    ("POST", "/logout", login.log_out),
    ("GET", "/", for_visitors(overview.home)),
    ("GET", "/env/{env}", page(overview.overview)),
    ("GET", "/env/{env}/timeline", page(timeline.timeline)),
    ("GET", "/env/{env}/fleet", page(fleet.fleet)),
    ("GET", "/env/{env}/events", page(events.events)),
    ("GET", "/env/{env}/readers", page(events.readers)),
    ("GET", "/env/{env}/schedules/{name:.+}", page(schedule.schedule)),
    ("POST", "/env/{env}/schedules/{name:.+}", for_visitors(actions.act_on_schedule)),
    ("GET", "/runs/{run_id}", page(run.run)),
    ("GET", "/runs/{run_id}/download", for_visitors(run.download)),
    ("POST", "/runs/{run_id}/cancel", for_visitors(actions.cancel_run)),
    ("GET", f"/{{path:(?!{PREFIX[1:]}).+}}", no_such_page),
]


@mounts
def add_pages(hub: Hub, app: web.Application) -> None:
    templates()  # compiled now, so that no visitor waits for it
    app.router.add_get("/static/{name}", serve_asset)
    for method, path, respond in _ROUTES:
        app.router.add_route(method, path, guarded(hub, respond))
