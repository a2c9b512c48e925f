"""The event stream, newest first, and its readers."""

from shiftbell.api.observing import Events, Family
from shiftbell.api.readers import ListReaders
from shiftbell_hub.pages.visit import ROWS_A_PAGE, View, Visit

FAMILIES: dict[Family, str] = {
    "schedule": "Schedule runs",
    "deployment": "Deployments",
    "agent": "Agents",
    "audit": "Audit",
}


async def events(visit: Visit) -> View:
    family = visit.choice("family", list(FAMILIES))
    wanted = Events(
        visit.env,
        family,
        visit.text("schedule") or None,
        before=visit.number("before"),
        last=ROWS_A_PAGE + 1,
    )
    found = (await visit.collect(wanted))[::-1]
    facts = {
        "families": FAMILIES,
        "family": family,
        "rows": found[:ROWS_A_PAGE],
        "has_older": len(found) > ROWS_A_PAGE,
    }
    return View("events", "Events", visit.env, facts)


async def readers(visit: Visit) -> View:
    found = await visit.ask(ListReaders(env=visit.env))
    rows, paging = visit.page_of(sorted(found, key=lambda each: (-each.lost, -each.lag, each.name)))
    facts = {"families": FAMILIES, "rows": rows, "paging": paging}
    return View("readers", "Readers", visit.env, facts)
