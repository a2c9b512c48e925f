"""An environment at a glance: what is wrong, and then every schedule."""

from collections import Counter
from typing import get_args

from aiohttp import web

from shiftbell.api.access import ListEnvironments
from shiftbell.api.observing import Concern, State, Status, StatusReport
from shiftbell_hub.deploy.deployments import catalog
from shiftbell_hub.pages.paths import overview_page
from shiftbell_hub.pages.rendering import redirect
from shiftbell_hub.pages.visit import View, Visit
from shiftbell_hub.store.transaction import Tx

MOST_CONCERNS_SHOWN = 6
STATES: tuple[State, ...] = get_args(State.__value__)


async def home(visit: Visit) -> web.Response:
    envs = [each.name for each in await visit.ask(ListEnvironments())]
    return redirect(overview_page(await visit.hub.db.read(_most_telling, envs)))


def _most_telling(tx: Tx, envs: list[str]) -> str:
    in_use = [env for env in envs if catalog(tx, env).by_name]
    return "production" if "production" in in_use else (in_use or envs)[0]


async def overview(visit: Visit) -> View:
    report = await visit.ask_shared(Status(env=visit.env), _size)
    troubled = [each for each in report.schedules if _matters(each.concerns)]
    agents = [each for each in report.agents if _matters(each.concerns)]
    projects = sorted({each.schedule.partition("/")[0] for each in report.schedules})

    rows = report.schedules
    if state := visit.choice("state", ("attention", *STATES)):
        rows = troubled if state == "attention" else [each for each in rows if each.state == state]
    if project := visit.text("project"):
        rows = [each for each in rows if each.schedule.startswith(f"{project}/")]
    if search := visit.search():
        rows = [each for each in rows if search(f"{each.schedule} {each.trigger}")]
    shown, paging = visit.page_of(rows)
    facts = {
        "report": report,
        "counts": Counter(each.state for each in report.schedules),
        "away": sum(not agent.connected for agent in report.agents),
        "troubled": troubled,
        "troubled_agents": agents,
        "most_shown": MOST_CONCERNS_SHOWN,
        "states": STATES,
        "projects": projects,
        "rows": shown,
        "paging": paging,
    }
    return View("overview", "Overview", visit.env, facts)


def _size(report: StatusReport) -> int:
    return len(report.schedules) + len(report.agents)


def _matters(concerns: list[Concern]) -> bool:
    """The worst comes first."""
    return bool(concerns) and concerns[0].severity != "note"
