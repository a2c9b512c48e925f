"""The work queue: its requests, its workers' messages, and the loops that keep it moving."""

import asyncio
from collections.abc import Callable
from functools import partial

from shiftbell.api.working import Cancel, Cancelled, Invoke, Invoked, ListQueue, QueueItem
from shiftbell.times import Millis
from shiftbell.wire.work import GiveBack, Take
from shiftbell_hub.access.tokens import Caller
from shiftbell_hub.endpoints import background, serves
from shiftbell_hub.environments import environments_in
from shiftbell_hub.hub import Hub
from shiftbell_hub.links.gateway import AgentLink, on_close, on_message, on_open
from shiftbell_hub.queue import invoking, reactions, ticking, upkeep, work
from shiftbell_hub.queue.dispatcher import Dispatcher
from shiftbell_hub.stale import Stale
from shiftbell_hub.store.transaction import Tx


@serves(Invoke)
async def invoke(hub: Hub, caller: Caller, request: Invoke) -> Invoked:
    run_id = str(request.run_id)
    deadline = hub.clock.now() + request.wait
    with hub.bus.watch(work.INVOKED) as changes:
        await hub.db.write(invoking.invoke, caller.name, request)
        timer = asyncio.create_task(hub.clock.sleep_until(deadline))
        timer.add_done_callback(lambda _: changes.wake())
        try:
            while not (answer := await hub.db.read(invoking.answer, run_id)):
                if timer.done():
                    await hub.db.write(invoking.withdraw, run_id)
                else:
                    await changes.wait()
        finally:
            timer.cancel()
    return answer


@serves(Cancel)
async def cancel(hub: Hub, caller: Caller, request: Cancel) -> Cancelled:
    return await hub.db.write(
        invoking.cancel, caller.name, caller.env, request.run_id.strip().lower()
    )


@serves(ListQueue)
async def list_queue(hub: Hub, caller: Caller, request: ListQueue) -> list[QueueItem]:
    def read(tx: Tx) -> list[QueueItem]:
        envs = environments_in(tx, request.env)
        found = [
            item for env in envs for item in work.items(tx, env, request.schedule, request.limit)
        ]
        return sorted(found, key=lambda item: item.queued_at)[: request.limit]

    return await hub.db.read(read)


@on_open
async def welcome_worker(hub: Hub, link: AgentLink) -> None:
    hub.part(Dispatcher).welcome(link)


@on_close
async def forget_worker(hub: Hub, link: AgentLink) -> None:
    hub.part(Dispatcher).forget(link)


@on_message(Take)
async def hear_take(hub: Hub, link: AgentLink, message: Take) -> None:
    hub.part(Dispatcher).hear(link, message)


@on_message(GiveBack)
async def hear_give_back(hub: Hub, link: AgentLink, message: GiveBack) -> None:
    await hub.db.write(work.give_back, link.identity, message.turns)


class _Sources:
    """What sets off each source of items."""

    def __init__(self, hub: Hub) -> None:
        self.ticks = Stale(hub, "deployments:", "books:", "agents:")
        self.reactions = Stale(hub, "deployments:", "events:", "work:")


@background
async def keep_queue_moving(hub: Hub) -> None:
    await hub.db.write(upkeep.follow_restore)
    sources = hub.part(_Sources)
    async with asyncio.TaskGroup() as tasks:
        for stale, source in ((sources.ticks, ticking), (sources.reactions, reactions)):
            tasks.create_task(stale.serve(partial(_fill, hub, source.next_due, source.advance)))
        tasks.create_task(hub.part(Dispatcher).run())
        tasks.create_task(_sweep(hub))


async def _fill(
    hub: Hub,
    next_due: Callable[[Tx, str], Millis | None],
    advance: Callable[[Tx, str], None],
    env: str,
) -> Millis | None:
    """It reads first, so that a queue with nothing to do never takes the writers' turn."""
    due = await hub.db.read(next_due, env)
    if due is not None and due <= hub.clock.now():
        await hub.db.write(advance, env)
    return due


async def _sweep(hub: Hub) -> None:
    up_since = hub.clock.now()
    while True:
        await hub.clock.sleep(upkeep.SWEEP_EVERY)
        if await hub.db.read(upkeep.needs_sweeping, up_since):
            await hub.db.write(upkeep.sweep, up_since)
