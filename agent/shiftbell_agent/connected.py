"""The parts that an agent has only when it has a hub."""

from typing import TYPE_CHECKING

import shiftbell_agent.aiohttp_lean  # noqa: F401 - before anything that imports aiohttp
from shiftbell.errors import InvalidError
from shiftbell_agent.assignments import Assignments
from shiftbell_agent.leadership import Leadership
from shiftbell_agent.reporter import Reporter
from shiftbell_agent.uplink import Uplink
from shiftbell_agent.worker import Worker
from shiftbell_hubclient.dialer import Dialer

if TYPE_CHECKING:
    from shiftbell_agent.agent import Agent, Part


def parts(agent: Agent) -> list[Part]:
    """They drain last to first, so the link stays open until the others have had their say."""
    options = agent.options
    if not options.token:
        raise InvalidError(
            "An agent needs a token to join a hub. Make one with `shiftbell token create --role "
            "agent --env ENV`, and give it in SHIFTBELL_TOKEN or with --token-file."
        )
    dialer = Dialer(options.hub or "", options.token)
    uplink = Uplink(
        agent.store, dialer, options.name, options.labels, agent.clock, agent.printer.say
    )
    link = uplink.link
    reporter = Reporter(agent.scheduler, link)
    assignments = Assignments(agent, link)
    return [
        uplink,
        reporter,
        assignments,
        Worker(agent, link, assignments),
        Leadership(agent, link, assignments),
    ]
