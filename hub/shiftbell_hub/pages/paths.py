"""Where pages are, for links from other pages and from alerts."""

from urllib.parse import quote, urlencode


def with_query(path: str, /, **fields: object) -> str:
    """Fields that are None or empty are left out."""
    query = urlencode({k: v for k, v in fields.items() if v not in (None, "")}, safe="/:")
    return f"{path}?{query}" if query else path


def overview_page(env: str) -> str:
    return f"/env/{quote(env)}"


def schedule_page(env: str, schedule: str) -> str:
    return f"{overview_page(env)}/schedules/{quote(schedule)}"


def run_page(run_id: str) -> str:
    return f"/runs/{quote(run_id, safe='')}"


def timeline_page(env: str, **fields: object) -> str:
    return with_query(f"{overview_page(env)}/timeline", **fields)


def fleet_page(env: str, **fields: object) -> str:
    return with_query(f"{overview_page(env)}/fleet", **fields)


def events_page(env: str, **fields: object) -> str:
    return with_query(f"{overview_page(env)}/events", **fields)


def readers_page(env: str) -> str:
    return f"{overview_page(env)}/readers"
