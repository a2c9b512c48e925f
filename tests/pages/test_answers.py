"""What pages say, read as plain HTTP."""

import asyncio
import re
from types import SimpleNamespace

import pytest

from shiftbell.schedule import Schedule
from shiftbell.times import DAY, MINUTE
from shiftbell_hub.pages import sharing, visit
from shiftbell_hub.pages.timeline import SCALES
from shiftbell_hub.pages.visit import REFRESH_HEADER
from tests.fleet.conftest import schedule
from tests.observing.conftest import output
from tests.pages.conftest import every_page, text_of
from tests.support.outboxes import SCHEDULE, record
from tests.support.sample_plant import ENV, SamplePlant

on_sqlite = pytest.mark.parametrize("database", [None])


@pytest.fixture
def stopped_time(monkeypatch):
    """Shared answers stay good until the test moves `now`."""
    time = SimpleNamespace(now=0)
    monkeypatch.setattr(sharing, "monotonic", lambda: time.now)
    return time


def keys_in(text):
    return re.findall(r'data-key="([^"]*)"', text)


async def test_every_page_answers_from_either_store(admin, hub, client):
    plant = await SamplePlant(hub, client).build()
    timelines = [f"/env/{ENV}/timeline?range={scale}" for scale in SCALES]
    for address in [*every_page(ENV, "finance/close-orders"), *timelines]:
        assert "All times are UTC" in await text_of(admin, address)
    run = await text_of(admin, f"/runs/{plant.retried_run.run_id}")
    assert re.findall(r">(Attempt \d)<", run) == ["Attempt 1", "Attempt 2"]
    async with admin.get("/") as home:
        assert home.url.path == f"/env/{ENV}"


@on_sqlite
async def test_empty_pages_say_what_to_do_next(admin, client):
    await client.apply([Schedule(name=SCHEDULE, command="true")])
    advice = ["shiftbell deploy", "install agent", "Add an agent", "shiftbell reader"]
    advice += ["shiftbell init", f"shiftbell deploy {SCHEDULE} --env devtest"]
    for address, words in zip(every_page("devtest", SCHEDULE), advice, strict=True):
        assert words in await text_of(admin, address.replace("/events", "/events?family=agent"))


@on_sqlite
async def test_long_lists_come_a_page_at_a_time(admin, client, past):
    names = [f"plant/job-{n:02}" for n in range(60)]
    await client.apply([Schedule(name=name, command="true") for name in names], deploy_to="devtest")
    assert keys_in(await text_of(admin, "/env/devtest")) == names[:50]
    assert keys_in(await text_of(admin, "/env/devtest?page=99")) == names[50:]
    assert keys_in(await text_of(admin, "/env/devtest?q=JOB-5+plant")) == names[50:]
    lanes = keys_in(await text_of(admin, "/env/devtest/timeline?page=3"))
    assert lanes == [*[f"schedule {name}" for name in names[40:]], "agents"]

    await past.records(*map(record, range(70)))
    newest = await text_of(admin, "/env/devtest/events?family=schedule")
    older = re.search(r'rel="next" href="([^"]*)"', newest)[1].replace("&amp;", "&")
    oldest = await text_of(admin, older)
    assert re.findall(r"/runs/run-(\d+)", newest + oldest) == [str(n) for n in range(69, -1, -1)]


@on_sqlite
async def test_a_run_of_a_million_lines_shows_one_page_of_them(admin, past, clock):
    thousand = "".join(f"row {n}\n" for n in range(1000))
    await past.chunks(*[output("long", clock.now(), thousand, n * 1000) for n in range(1000)])
    assert keys_in(await text_of(admin, "/runs/long")) == [*map(str, range(999_501, 1_000_001))]
    assert keys_in(await text_of(admin, "/runs/long?start=500000"))[0] == "500000"
    found = keys_in(await text_of(admin, "/runs/long?q=ROW+999&start=997500"))
    assert found == ["998000", "999000", "1000000"]


@on_sqlite
async def test_attempts_are_those_that_the_agent_announced(admin, fleet, client):
    script = "echo 'Attempt 7 of 9 follows in 1s.'; echo 'lunch follows in 5m' >&2; exit 3"
    await fleet.deploy(
        schedule(script=script, retries=2, retry_delays=(0,)), to=[await fleet.agent()]
    )
    run = await client.invoke("plant/job", "devtest")
    await fleet.output(run)
    await fleet.records(at_least=1)
    text = await text_of(admin, f"/runs/{run.run_id}")
    assert re.findall(r">Attempt (\d)</a>", text) == ["1", "2", "3"]


@on_sqlite
async def test_the_last_refresh_of_a_run_has_its_last_lines(admin, past, clock, stopped_time):
    await past.chunks(output("run-1", clock.now(), "first\n"))
    await text_of(admin, "/runs/run-1?elsewhere")
    await past.chunks(output("run-1", clock.now(), "last\n", 1))
    await past.records(record(1, lines=2))
    text = await text_of(admin, "/runs/run-1", headers={REFRESH_HEADER: "1"})
    assert keys_in(text) == ["1", "2"] and "data-refresh" not in text


@on_sqlite
async def test_only_a_large_overview_opens_from_a_recent_answer(
    admin, past, stopped_time, monkeypatch
):
    monkeypatch.setattr(visit, "MOST_ROWS_READ_AFRESH", 1)
    for name, shown in (("a", "a"), ("b", "ab"), ("c", "ab")):
        await past.deploy(f"plant/{name}")
        assert keys_in(await text_of(admin, "/env/devtest")) == [f"plant/{each}" for each in shown]
    stopped_time.now += sharing.LONGEST_REUSE_SECONDS
    assert len(keys_in(await text_of(admin, "/env/devtest"))) == 3


@on_sqlite
async def test_what_needs_attention_never_looks_fine_or_links_to_a_success(admin, past):
    await past.deploy()
    await past.deploy("plant/shared", singleton=True, dispatch="queue")
    for agent in ("line-1", "line-2"):
        await past.agent(agent)
        await past.holds(agent)
    await past.holds("line-2", schedule="plant/shared", problem="It may not run that command.")
    await past.records(record(1, outcome="failed"), agent="line-1")
    await past.records(record(2), agent="line-2")
    attention = re.search(r'(?s)id="attention".*?</section>', await text_of(admin, "/env/devtest"))
    assert re.findall(r"</svg>(\w+)", attention[0]) == ["Failing", "Warning"]
    assert "/runs/" not in attention[0]


@on_sqlite
async def test_the_timeline_opens_at_a_range_that_suits_the_history(admin, past, clock):
    await past.deploy()
    for wait, scale in ((0, "15m"), (20 * MINUTE, "1h"), (DAY, "6h")):
        clock.step(wait)
        assert f'aria-current="true">{scale}<' in await text_of(admin, "/env/devtest/timeline")


@on_sqlite
async def test_a_hosts_own_schedule_has_a_page_and_no_buttons(admin, past):
    await past.agent("line-1")
    await past.holds("line-1", None, own=Schedule(name=SCHEDULE, every=30_000, command="df"))
    text = await text_of(admin, f"/env/devtest/schedules/{SCHEDULE}")
    assert "Every 30 seconds" in text and "On each host that has the file" in text
    assert "Run now" not in text and "shiftbell deploy" not in text
    assert f"schedule {SCHEDULE}" in keys_in(await text_of(admin, "/env/devtest/timeline"))


@on_sqlite
async def test_a_run_in_flight_says_when_its_agent_is_out_of_touch(admin, past, clock):
    await past.agent("line-1", connected=False)
    await past.running("line-1", "quiet", clock.now())
    text = await text_of(admin, "/runs/quiet")
    assert "It has printed nothing yet" in text and "Out of touch since 12:00:00" in text


async def test_odd_addresses_get_a_page_that_says_what_is_wrong(admin, past):
    await past.deploy()
    timeline = "/env/devtest/timeline"
    for address, status, words in [
        ("/env/nowhere", 404, "There is no environment"),
        ("/env/devtest/schedules/plant/chekc", 404, SCHEDULE),
        (f"/env/devtest/schedules/{SCHEDULE}?version=9", 404, "is not among"),
        ("/env/devtest/nothing", 404, "There is no page"),
        ("/api/v1/nothing", 404, "has no route"),
        ("/runs/nothing", 404, "no record or line"),
        ("/env/devtest?page=-1", 400, "must be a number"),
        (f"/env/devtest/events?before={'9' * 30}", 400, "must be a number"),
        ("/env/devtest?state=purple", 400, "state must be"),
        (f"/env/devtest?q={'x' * 1001}", 400, "at most 1,000"),
        (f"{timeline}?until=teatime", 400, "teatime"),
        (f"{timeline}?until=1970-01-01T00:00:00Z&range=30d", 200, "Timeline"),
        (f"{timeline}?why={SCHEDULE}&at=teatime", 200, "teatime"),
        (f"{timeline}?why={SCHEDULE}&near={'9' * 15}", 200, "still to come"),
        (f"{timeline}?why=plant/chekc&near=0", 200, "chekc"),
        (f"{timeline}?page={'9' * 15}&q=%25_%27%00%ff", 200, "No schedule matches"),
    ]:
        assert words in await text_of(admin, address, status)


@on_sqlite
async def test_an_action_that_is_refused_says_why_once(admin, past):
    await past.deploy()
    address = f"/env/devtest/schedules/{SCHEDULE}"
    async with admin.post(address, data={"action": "rollback"}) as response:
        assert "Not done. No version of" in await response.text()
    assert "Not done" not in await text_of(admin, address)


async def test_refreshes_share_an_answer_until_it_is_old_or_a_visit_renews_it(stopped_time):
    made = 0

    async def make():
        nonlocal made
        made += 1
        return made

    async def fail():
        raise LookupError

    shared = sharing.Sharing(None)
    refreshes = [shared.get("page", make, reuse=True) for _ in range(100)]
    assert set(await asyncio.gather(*refreshes)) == {1}
    assert await shared.get("page", make, reuse=False) == 2
    assert await shared.get("page", make, reuse=True) == 2
    stopped_time.now += sharing.LONGEST_REUSE_SECONDS
    with pytest.raises(LookupError):
        await shared.get("page", fail, reuse=True)
    assert await shared.get("page", make, reuse=True) == 3
