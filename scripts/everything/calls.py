"""Every method of HubClient, and through them every route of the API."""

import contextlib
import inspect
from datetime import UTC, datetime, timedelta

from bench_queries import BUSY, ENV
from everything.servers import as_webhook, web_server
from everything.stage import QUICK, SLOW
from shiftbell.api.access import DescribeApi
from shiftbell.api.base import PREFIX
from shiftbell.api.observing import Logs
from shiftbell.schedule import Schedule
from shiftbell.times import HOUR, MINUTE
from shiftbell_hubclient import HubClient

ROUNDS = 3


class _NotingClient(HubClient):
    def __init__(self, stage, token):
        super().__init__(stage.url, token)
        self._routes = stage.routes

    def _send(self, request):
        self._routes.add(f"{request.route.method} {PREFIX}{request.route.path}")
        return super()._send(request)


class Timed:
    """A client whose calls are timed. Feeds are read to their end."""

    def __init__(self, stage, client, note=""):
        self.stage, self.client, self._note = stage, client, note

    def noted(self, note):
        return Timed(self.stage, self.client, f" ({note})")

    def __getattr__(self, method):
        def call(*args, **kwargs):
            answer = getattr(self.client, method)(*args, **kwargs)
            waiting = _whole(answer) if inspect.isasyncgen(answer) else answer
            return self.stage.time(f"client.{method}{self._note}", waiting)

        return call


async def _whole(feed):
    return [item async for item in feed]


async def _first(feed):
    async with contextlib.aclosing(feed):
        return await anext(feed)


async def every_call(stage):
    await stage.open_hub()
    async with _NotingClient(stage, stage.token) as client, web_server() as receiver:
        timed = Timed(stage, client)
        for turn in range(ROUNDS):
            await _seeing(timed)
            await _reading(timed)
            await _deploying(timed, turn)
            await _working(timed)
            await _administering(timed, turn, receiver)


async def _seeing(timed):
    now = datetime.now(UTC)
    day, week = now - timedelta(days=1), now - timedelta(days=7)
    for listing in (timed.status, timed.metrics, timed.list_schedules, timed.list_agents):
        await listing(env=ENV)
    for listing in (timed.fleet, timed.placements, timed.list_queue):
        await listing(env=ENV)
    await timed.noted("one schedule").status(BUSY, ENV)
    await timed.noted("a week").metrics(env=ENV, since=week)
    events = await timed.noted("a day").events(ENV, "schedule", BUSY, since=day, with_body=True)
    await timed.get_run(events[0].run_id)
    await timed.why(BUSY, events[0].time, ENV)
    await timed.noted("a day").logs("plant/job-1", ENV, since=day)
    await timed.noted("a search").logs(env=ENV, query="is nowhere")
    await timed.run_lines("long-run", start=timed.stage.size.records // 2)
    await timed.timeline(ENV, week, HOUR, 168)
    following = timed.client.follow(Logs(BUSY, ENV, last=100))
    await timed.stage.time("client.follow (first batch)", _first(following))


async def _reading(timed):
    reader = "bench", BUSY, ENV
    await timed.read_records(*reader)
    await timed.rewind_reader(*reader, since=datetime.now(UTC) - timedelta(days=8))
    batch = await timed.client.read_records(*reader)
    await timed.acknowledge(*reader, batch.position, batch.entries[0].seq)
    following = timed.client.follow_reader(*reader)
    await timed.stage.time("client.follow_reader (first record)", _first(following))
    await timed.list_readers(env=ENV)
    await timed.skip_reader(*reader)
    await timed.remove_reader(*reader)


async def _deploying(timed, turn):
    stage, name = timed.stage, "called/job-0"
    schedules = [
        Schedule(name=f"called/job-{n}", cron="0 2 * * *", command=f"{stage.random.random()}")
        for n in range(stage.size.schedules)
    ]
    await timed.noted("all new").apply(schedules, deploy_to="devtest")
    await timed.noted("no change").apply(schedules, deploy_to="devtest")
    await timed.versions(name)
    await timed.deploy(name, ENV)
    await timed.pause(name, ENV)
    await timed.resume(name, ENV)
    await timed.undeploy(name, ENV)
    await timed.client.apply(stage.live_schedules(f"turn {turn}"), deploy_to=ENV)
    await timed.rollback(QUICK, ENV)
    await timed.set_variable("plant/site", f"{turn}", ENV)
    await timed.variables(ENV)
    await timed.unset_variable("plant/site", ENV)


async def _working(timed):
    await timed.cancel((await timed.invoke(SLOW, ENV)).run_id)
    await timed.promote(QUICK, ENV, await timed.stage.follower())


async def _administering(timed, turn, receiver):
    stage = timed.stage
    await timed.who_am_i()
    await timed.noted("OpenAPI").call(DescribeApi())
    await timed.create_environment(f"called-{turn}")
    await timed.set_environment(f"called-{turn}", 2**30, 2**30)
    await timed.environments()
    shared = await timed.create_token("agent", ENV)
    async with _NotingClient(stage, shared.token) as host:
        await Timed(stage, host).enrol(f"new-{turn}")
    await timed.tokens()
    await timed.revoke_token(shared.id)
    await timed.add_alert("bench", as_webhook(receiver), f"called-{turn}")
    await timed.alerts()
    await timed.test_alert("bench")
    await timed.remove_alert("bench")
    await timed.set_grace("host-0", ENV, MINUTE)
    await timed.remove_agent(f"host-{turn + 1}", ENV)
