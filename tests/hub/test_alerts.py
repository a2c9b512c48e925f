import re
import socket
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from shiftbell.errors import InvalidError, NotFoundError, UnavailableError
from shiftbell.schedule import Schedule
from shiftbell.times import DAY, HOUR, MINUTE, SECOND
from shiftbell_hub.alerts.delivery import FIRST_RETRY, GATHER
from shiftbell_hub.alerts.silences import check_silences
from shiftbell_hub.alerts.subjects import BACKLOG_QUIET, WINDOW
from shiftbell_hub.history.adding import add_event, add_records
from shiftbell_hub.hub import HubOptions
from shiftbell_hub.server import serving
from shiftbell_hubclient import HubClient
from tests.observing.conftest import Past
from tests.support.hubs import another_hub
from tests.support.outboxes import SCHEDULE, linked, opened, record
from tests.support.ports import reserved_port
from tests.support.waiting import eventually


class Receiver:
    """A webhook, which refuses connections until it is started."""

    def __init__(self):
        self.port, self.messages = reserved_port(), []
        # Apprise's own timeouts of 4 s are too short for a busy machine.
        self.url = f"json://127.0.0.1:{self.port}/hush-hush?cto=90&rto=90"
        app = web.Application()
        app.router.add_post("/hush-hush", self._take)
        self.runner = web.AppRunner(app)

    async def _take(self, request):
        self.messages.append(await request.json())
        return web.Response()

    async def start(self):
        await web.TCPSite(self.runner, "127.0.0.1", self.port).start()

    @property
    def titles(self):
        return [message["title"] for message in self.messages]


@pytest.fixture
async def receiver():
    receiver = Receiver()
    await receiver.runner.setup()
    yield receiver
    await receiver.runner.cleanup()


@pytest.fixture
async def after(client, clock, receiver):
    """`await after(span)` lets time pass, and delivers whatever is then stored."""
    await receiver.start()
    await client.add_alert("plant", receiver.url, "devtest")

    async def after(span, expected):
        clock.advance(span)
        await eventually(lambda: figure(client, lambda a: a.delivered + a.waiting >= expected))
        clock.advance(GATHER)
        alert = await eventually(lambda: figure(client, lambda alert: not alert.waiting))
        assert alert.delivered == expected

    return after


async def figure(client, holds):
    [alert] = await client.alerts()
    return holds(alert) and alert


async def report(hub, *outcomes, agent="line-1", ago=0, env="devtest"):
    at = hub.clock.now() - ago
    records = [
        record(0, run_id=f"r{at}-{n}", outcome=outcome, ended_at=at, message=f"It {outcome}: <b>")
        for n, outcome in enumerate(outcomes)
    ]
    await hub.db.write(add_records, env, agent, records)


async def test_constant_failure_gives_one_alert_and_one_recovery(hub, receiver, after):
    await report(hub, "succeeded", *["failed"] * 50)
    await report(hub, "failed", env="production")
    await after(0, 1)
    await report(hub, "timed-out", "skipped", "succeeded", "succeeded")
    await after(HOUR, 2)
    assert receiver.titles == [
        "plant/check is failing in devtest",
        "plant/check has recovered in devtest",
    ]
    assert re.fullmatch(
        r"plant/check in devtest on line-1 at 2027-01-04T12:00:00Z: It failed: <b>\s+"
        rf"{hub.url}/runs/r\d+-1",
        receiver.messages[0]["message"],
    )


async def test_flapping_is_held_back_and_summed_up(hub, receiver, after):
    await report(hub, *["failed", "succeeded"] * 30, "failed")
    await after(0, 2)
    await after(WINDOW, 3)
    assert receiver.titles[-1] == "plant/check is failing in devtest"
    assert "latest of 59 such alerts" in receiver.messages[-1]["message"]


async def test_days_of_backlog_give_one_summary(hub, client, receiver, after, tmp_path, clock):
    token = (await client.create_token("agent", "devtest")).token
    async with opened(tmp_path / "a") as store, linked(store, hub.url, token, clock=clock):
        await eventually(lambda: client.list_agents())
        for ago in (3 * DAY, 2 * DAY, HOUR, MINUTE):
            await report(hub, "failed", "succeeded", "missed", "failed", ago=ago)
        await after(BACKLOG_QUIET, 1)
    assert receiver.titles == ["Old news from line-1 in devtest"]
    assert "8 failed runs and 4 missed ticks" in receiver.messages[0]["message"]
    assert "Still failing: plant/check" in receiver.messages[0]["message"]


async def test_a_dark_site_is_one_message_and_never_a_failure(
    hub, client, receiver, after, tmp_path, clock
):
    token = (await client.create_token("agent", "devtest")).token

    async def connected(count):
        return sum(agent.connected for agent in await client.list_agents()) == count

    async with AsyncExitStack() as site:
        for name in ("line-1", "line-2", "line-3", "forklift"):
            store = await site.enter_async_context(opened(tmp_path / name))
            await site.enter_async_context(linked(store, hub.url, token, name))
        await eventually(lambda: connected(4))
    await eventually(lambda: connected(0))
    await client.set_grace("forklift", "devtest", DAY)
    await after(HOUR, 3)
    assert receiver.titles == ["3 alerts, starting with: line-1 is out of touch in devtest"]
    assert "fail" not in receiver.messages[0]["message"]
    async with opened(tmp_path / "line-2") as store, linked(store, hub.url, token, "line-2"):
        await eventually(lambda: connected(1))
        await check_silences(hub)
        await after(0, 4)
    assert receiver.titles[1:] == ["line-2 is back in touch in devtest"]


async def test_missed_ticks_new_leaders_and_lost_data_are_alerted(hub, receiver, after):
    def happen(tx):
        for previous in (None, "line-1"):
            body = {"kind": "leader-changed", "previous": previous}
            add_event(tx, "devtest", "deployment", "It leads.", SCHEDULE, "line-2", body)
        add_event(tx, "devtest", "agent", "Dropped.", agent="line-1", body={"kind": "dropped"})

    await hub.db.write(happen)
    await report(hub, "missed")
    await after(0, 3)
    for title in ("line-2 now leads plant/check", "line-1 lost data", "plant/check missed 1 tick"):
        assert title in receiver.messages[0]["message"]


async def test_a_tick_is_overdue_only_on_an_agent_that_is_in_touch(hub, client, receiver, after):
    past = Past(hub, client)
    await past.agent("line-1", connected=False)
    await client.set_grace("line-1", "devtest", DAY)
    await past.holds("line-1")
    await past.deploy(cron="30 * * * *")
    hub.clock.advance(HOUR)
    await check_silences(hub)
    await after(0, 0)

    await past.agent("line-1")
    await check_silences(hub)
    await after(0, 1)
    await report(hub, "succeeded")
    await check_silences(hub)
    await after(0, 2)
    assert receiver.titles == [
        "plant/check is overdue in devtest",
        "plant/check is no longer overdue in devtest",
    ]
    assert "on line-1: The tick at 2027-01-04T12:30:00Z" in receiver.messages[0]["message"]


async def test_a_real_failure_reaches_a_receiver_that_was_down_at_first(site, receiver, tmp_path):
    (tmp_path / "check.yaml").write_text(
        "apiVersion: shiftbell/v1\nkind: schedule\nmetadata: {name: check, project: plant}\n"
        f"spec: {{every: 1s, workingDir: {tmp_path}, command: sh, catchUpWindow: 1h,"
        " args: [-c, 'test -e mended || { echo The belt is off >&2; exit 3; }']}\n"
    )
    await site.start_hub("--public-url=https://hub.example/")
    await site.run("alert", "add", "plant", "--url", receiver.url)
    await site.start_agent("line-1", "--schedules=check.yaml")
    await eventually(lambda: figure(site.client, lambda alert: alert.failing))
    await receiver.start()

    def told():
        """A stall can add an alert for missed ticks, and so merge messages."""
        return "\n".join(f"{each['title']}\n{each['message']}" for each in receiver.messages)

    await eventually(lambda: "plant/check is failing in devtest" in told())
    (tmp_path / "mended").touch()
    await eventually(lambda: "plant/check has recovered in devtest" in told())
    [run_id] = re.findall(
        r"on line-1 at .*: The belt is off\s+https://hub.example/runs/(.*)", told()
    )
    assert (await site.client.get_run(run_id.strip())).record.outcome == "failed"


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
async def test_links_name_the_host_when_the_hub_listens_on_every_address(hub):
    hub.url = "https://0.0.0.0:8470"
    assert hub.public_url == f"https://{socket.gethostname()}:8470"


async def test_an_alert_outlasts_a_dead_receiver_and_a_restart(tmp_path, database, clock, receiver):
    options = HubOptions(state_dir=tmp_path, port=reserved_port(), database=database)
    async with serving(options, clock) as hub:
        client = HubClient(hub.url, (tmp_path / "admin.token").read_text())
        async with client:
            await client.add_alert("plant", receiver.url)
            with pytest.raises(UnavailableError):
                await client.test_alert("plant")
            await report(hub, "failed")
            clock.advance(GATHER)
            await eventually(lambda: figure(client, lambda alert: alert.failing))
    assert not any(b"hush-hush" in path.read_bytes() for path in tmp_path.iterdir())
    await receiver.start()
    async with serving(options, clock), client:
        clock.advance(FIRST_RETRY)
        alert = await eventually(lambda: figure(client, lambda alert: alert.delivered))
    assert (alert.failed_attempts, alert.failing) == (1, False)
    assert receiver.titles == ["plant/check is failing in devtest"]


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
async def test_two_hubs_deliver_an_alert_once(hub, receiver, after):
    async with another_hub(hub) as other:
        await report(other, "failed")
        await after(0, 1)
    assert len(receiver.messages) == 1


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
async def test_alerts_are_managed_from_the_command_line(hub, admin_token, client, site, receiver):
    await receiver.start()
    site.use_hub(hub.url, admin_token)
    await site.run("alert", "add", "plant", "--url", "-", stdin=f"{receiver.url}\n")
    await site.run("alert", "test", "plant")
    assert receiver.titles == ["A test from Shiftbell"]
    listed = await site.run("alert", "list", "--json")
    assert (listed.rows[0]["service"], "hush" in listed.out) == ("JSON", False)
    await site.run("alert", "remove", "plant")
    with pytest.raises(NotFoundError):
        await client.test_alert("plant")
    with pytest.raises(InvalidError, match="does not understand"):
        await client.add_alert("plant", "nonsense")


async def test_metrics_need_a_token_and_cover_the_example_rules(hub, client, after, tmp_path):
    await client.apply(schedules=[Schedule(name=SCHEDULE, command="true", every=SECOND)])
    await client.deploy(SCHEDULE, "devtest")
    await report(hub, "succeeded", "failed", "failed")
    token = (await client.create_token("agent", "devtest")).token
    async with opened(tmp_path / "a") as store, linked(store, hub.url, token):
        await eventually(lambda: client.list_agents())
    async with client.session.get(f"{hub.url}/metrics") as response:
        assert response.status == 401
    async with client.session.get(f"{hub.url}/metrics", headers=client.headers) as response:
        families = text_string_to_metric_families(await response.text())
    samples = [sample for family in families for sample in family.samples]
    runs = {s.labels["outcome"]: s.value for s in samples if s.name == "shiftbell_runs_total"}
    assert runs == {"succeeded": 1, "failed": 2, "missed": 0}
    rules = (Path(__file__).parents[2] / "docs/prometheus-rules.yml").read_text()
    assert set(re.findall(r"shiftbell_\w+", rules)) <= {sample.name for sample in samples}
