"""Which environments a question is about."""

from sqlalchemy import select

from shiftbell.observing.names import no_such_schedule
from shiftbell_hub.environments import environments_in
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.agents import agents, holdings
from shiftbell_hub.tables.deployments import deployments, versions
from shiftbell_hub.tables.history import chunks, summaries


def environments_with(tx: Tx, env: str | None, schedule: str) -> list[str]:
    """Those where the schedule is or was at work. Empty if it is only applied so far."""
    envs = environments_in(tx, env)
    found = [each for each in envs if is_at_work(tx, each, schedule)]
    if found or tx.scalar(
        select(versions.c.schedule).where(versions.c.schedule == schedule).limit(1)
    ):
        return found
    names = (
        tx.execute(select(summaries.c.schedule).where(summaries.c.env.in_(envs))).scalars().all()
    )
    applied = tx.execute(select(versions.c.schedule).distinct()).scalars().all()
    raise no_such_schedule(schedule, [*names, *applied], f"in {env}" if env else "on this hub")


def is_at_work(tx: Tx, env: str, schedule: str) -> bool:
    """Or was once."""
    held = holdings.join(agents, holdings.c.identity == agents.c.identity)
    return any(
        tx.scalar(select(1).select_from(source).where(own_env == env, name == schedule).limit(1))
        for source, own_env, name in (
            (summaries, summaries.c.env, summaries.c.schedule),
            (deployments, deployments.c.env, deployments.c.schedule),
            (held, agents.c.env, holdings.c.schedule),
            (chunks, chunks.c.env, chunks.c.schedule),
        )
    )
