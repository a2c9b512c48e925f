"""Where pages are, for links from other pages and from alerts."""

from urllib.parse import quote


def run_page(run_id: str) -> str:
    return f"/runs/{quote(run_id, safe='')}"


def schedule_page(env: str, schedule: str) -> str:
    return f"/env/{quote(env)}/schedules/{quote(schedule)}"


def fleet_page(env: str) -> str:
    return f"/env/{quote(env)}/fleet"
