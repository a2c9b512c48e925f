"""An environment's agents."""

from shiftbell.api.agents import AgentInfo, ListAgents
from shiftbell_hub.observing.status import SKEW_THAT_MATTERS
from shiftbell_hub.pages.visit import View, Visit


async def fleet(visit: Visit) -> View:
    agents = await visit.ask_shared(ListAgents(visit.env), len)
    rows = sorted(agents, key=_worst_first)
    if state := visit.choice("state", ("connected", "out-of-touch")):
        rows = [agent for agent in rows if agent.connected == (state == "connected")]
    if search := visit.search():
        rows = [
            agent
            for agent in rows
            if search(" ".join([agent.name, agent.version, *map("=".join, agent.labels.items())]))
        ]
    shown, paging = visit.page_of(rows)
    facts = {
        "total": len(agents),
        "away": sum(not agent.connected for agent in agents),
        "rows": shown,
        "paging": paging,
        "skew_that_matters": SKEW_THAT_MATTERS,
        "hub_url": visit.hub.options.public_url or _as_reached(visit),
    }
    return View("fleet", "Fleet", visit.env, facts)


def _worst_first(agent: AgentInfo) -> tuple[bool, bool, bool, str]:
    return not agent.problem, agent.connected, abs(agent.skew_ms) < SKEW_THAT_MATTERS, agent.name


def _as_reached(visit: Visit) -> str:
    """The hub may listen on 0.0.0.0, which no agent can dial."""
    scheme = "https" if visit.request.secure or visit.hub.options.behind_proxy else "http"
    return f"{scheme}://{visit.request.host}"
