"""The pages in Chromium. One browser serves all of these, so they share an event loop."""

import re
from contextlib import AsyncExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import pytest_asyncio
from playwright.async_api import expect

from shiftbell.times import HOUR, MINUTE
from shiftbell_hub.hub import HubOptions
from shiftbell_hub.pages import sharing
from shiftbell_hub.pages.login import login_link
from shiftbell_hub.server import serving
from shiftbell_hubclient import HubClient
from tests.fleet.conftest import Fleet, schedule
from tests.observing.conftest import Past, output
from tests.pages.conftest import every_page
from tests.support.browsers import chromium
from tests.support.outboxes import SCHEDULE, record
from tests.support.rig import Gate
from tests.support.sample_plant import ENV, SamplePlant
from tests.support.waiting import PATIENCE, eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=PATIENCE * 1000)

# Pages refresh four times as often, so that tests wait less for them.
HURRY = "{ const wait = setTimeout; window.setTimeout = (then, ms) => wait(then, ms / 4); }"
PHONE = {"width": 390, "height": 800}
HOSTILE = "\"'></title></svg></pre><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with chromium() as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="module")
async def desk(browser, tmp_path, clock, monkeypatch):
    """A hub and a tab. No page may raise an error, break the policy or ask another host."""
    monkeypatch.setattr(sharing, "LONGEST_REUSE_SECONDS", 0)
    async with AsyncExitStack() as stack:
        options = HubOptions(state_dir=tmp_path / "hub", port=0)
        hub = await stack.enter_async_context(serving(options, clock))
        token = (hub.state_dir / "admin.token").read_text().strip()
        client = await stack.enter_async_context(HubClient(hub.url, token))
        page = await browser.new_page(base_url=hub.url, reduced_motion="reduce")
        stack.push_async_callback(page.close)
        page.set_default_timeout(PATIENCE * 1000)
        await page.add_init_script(HURRY)
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(hub.url) or faults.append(sent.url))

        async def enter(address, token=token):
            await page.request.get(login_link(hub, hub.url, token))
            await page.goto(address)
            return page

        fleet, past = Fleet(hub, client, tmp_path, stack), Past(hub, client)
        yield SimpleNamespace(
            hub=hub, client=client, token=token, page=page, enter=enter, fleet=fleet, past=past
        )
        assert faults == []


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def follow(page, name):
    """Clicks a link, and waits until the next page's scripts have run."""
    async with page.expect_navigation():
        await page.get_by_role("link", name=name, exact=True).first.click()


async def fits_a_phone(page):
    async def fits():
        return await page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

    desktop = page.viewport_size
    await page.set_viewport_size(PHONE)
    await eventually(fits)
    await page.set_viewport_size(desktop)


async def test_logging_in_and_out(desk):
    page = desk.page
    await page.goto("/env/production/fleet")
    await page.get_by_label("Token").fill("sb_wrong")
    await button(page, "Log in").click()
    await expect(page.get_by_role("alert")).to_contain_text("does not accept this token")
    await page.get_by_label("Token").fill(desk.token)
    await button(page, "Log in").click()
    await expect(page.locator("h1")).to_have_text("Fleet")
    assert await page.evaluate("document.cookie") == ""
    await button(page, "Log out").click()
    await expect(page.locator("h1")).to_have_text("Log in")

    viewer = await desk.client.create_token("viewer")
    await desk.enter("/env/devtest", viewer.token)
    await desk.client.revoke_token(viewer.id)
    await expect(page.locator("h1")).to_have_text("Log in")


async def test_a_tour_of_the_plant(desk):
    await SamplePlant(desk.hub, desk.client).build()
    page = await desk.enter("/")
    await expect(page.locator("h1")).to_have_text("1 schedule and 1 agent need attention")
    await expect(page.locator("#attention li")).to_contain_text(["Failing", "Out of touch"])
    await fits_a_phone(page)

    await page.keyboard.press("/")
    await page.keyboard.type("close")
    async with page.expect_navigation(url=f"/env/{ENV}?q=close#schedules"):
        await page.keyboard.press("Enter")
    await expect(page.locator("tbody tr")).to_have_count(1)

    await follow(page, "finance/close-orders")
    await expect(page.locator("#environments a")).to_contain_text(
        ["No times until there is a value for close-cron", "erp-2 leads"]
    )
    await expect(page.locator("#details dd")).to_contain_text(
        [
            "Every 5 minutes (0 0/5 * * * ?, from close-cron)",
            "One copy at a time",
            re.compile(r"erp-2 leader\s+erp-1 standby"),
        ]
    )
    await expect(page.locator("#variables tr").nth(1).locator("> *")).to_have_text(
        ["close-cron", "No value in devtest", "0 0/5 * * * ?"]
    )
    assert "not-a-real-one" not in await page.content()
    await expect(page.locator("#plot a")).to_have_count(100)
    await expect(page.locator("#versions ins")).to_contain_text(["retries: 2", "timeout: 2m"])
    await fits_a_phone(page)

    await follow(page, "Fleet")
    await expect(page.locator("tbody tr").first).to_contain_text(
        re.compile(r"Out of touch\s+truck-07\s+role=truck")
    )
    await fits_a_phone(page)
    await follow(page, "Events")
    await fits_a_phone(page)
    await follow(page, "Agents")
    await expect(page.locator("tbody tr")).to_contain_text(["silo-gate", "erp-1", "press-1"])
    await follow(page, "Readers")
    await expect(page.locator("tbody tr")).to_contain_text(re.compile(r"warehouse-sync[^$]*287 r"))
    await fits_a_phone(page)


async def test_run_now_shows_lines_as_they_come_then_searches_downloads_and_cancels(desk, tmp_path):
    first, second = Gate(tmp_path / "first"), Gate(tmp_path / "second")
    script = f"echo one; {first.script}; echo two >&2; {second.script}"
    await desk.fleet.deploy(schedule(script=script), to=[await desk.fleet.agent()])
    page = await desk.enter("/env/devtest/schedules/plant/job")
    await button(page, "Run now").click()
    lines = page.locator("#lines span")
    await expect(lines).to_have_text(["one"])
    await page.evaluate("window.wasNotReloaded = true")
    await page.get_by_role("searchbox").fill("TW")
    first.open()
    await expect(lines).to_have_text(["one", "two"])
    await expect(page.get_by_role("searchbox")).to_be_focused()
    assert await page.evaluate("window.wasNotReloaded")

    async with page.expect_download() as download:
        await page.get_by_role("link", name="Download").click()
    assert Path(await (await download.value).path()).read_text() == "one\ntwo\n"
    async with page.expect_navigation():
        await button(page, "Search").click()
    await expect(lines).to_have_text(["two"])

    await button(page, "Cancel").click()
    await button(page, "Cancel the run").click()
    await expect(page.locator(".head .badge")).to_have_text("Cancelled")
    await expect(button(page, "Cancel")).to_have_count(0)


async def test_an_operator_pauses_resumes_and_rolls_back_and_a_viewer_cannot(desk):
    await desk.past.deploy()
    await desk.past.deploy(cron="30 * * * *")
    address = f"/env/devtest/schedules/{SCHEDULE}"
    page = await desk.enter(address, (await desk.client.create_token("operator")).token)
    notice = page.locator("body > [role=status]")
    await button(page, "Pause").click()
    await page.get_by_label("For how long").select_option("1 hour")
    await button(page, "Pause it").click()
    await expect(notice).to_have_text(f"Paused {SCHEDULE} in devtest until 2027-01-04T13:00:00Z.")
    await button(page, "Resume").click()
    await expect(notice).to_contain_text("Resumed")
    await button(page, "Roll back").click()
    await button(page, "Roll back to 0.1.0").click()
    await expect(notice).to_contain_text("back to 0.1.0")
    await expect(page.locator("#details")).to_contain_text("(0 * * * *)")

    await desk.past.chunks(output("going", 0, "still going\n"))
    viewer = await desk.client.create_token("viewer")
    for each, words in ((address, "need an operator's token"), ("/runs/going", "still going")):
        await desk.enter(each, viewer.token)
        await expect(page.locator("main")).to_contain_text(words)
        await expect(page.locator("main form[method=post]")).to_have_count(0)


async def test_a_gap_in_the_timeline_is_explained_and_fills_in_as_the_backlog_arrives(desk, clock):
    past, tick = desk.past, clock.now() - HOUR
    with past.earlier(10 * HOUR):
        await past.deploy()
    await past.agent("line-1", connected=False, last_contact=tick - 90 * MINUTE)
    await past.holds("line-1")
    page = await desk.enter("/env/devtest/timeline")
    lane, answer = page.locator("[data-schedule]"), page.locator(".answer")
    await expect(page.locator(".silence")).to_have_count(2)

    width = (await lane.bounding_box())["width"]
    await lane.click(position={"x": width * 59.5 / 72, "y": 16})
    await expect(answer).to_contain_text("11:00:00Z was due, and has no record yet. line-1 has")
    await past.records(record(1, outcome="failed", scheduled_at=tick, ended_at=tick))
    await expect(lane.locator(".failed")).to_have_count(1)
    await expect(answer).to_contain_text(re.compile(r"Failed.*ran on line-1"))

    await page.mouse.move(0, 0)
    await lane.focus()
    for key in ("End", "Shift+ArrowLeft", "Shift+ArrowLeft", *["ArrowLeft"] * 4, "Enter"):
        await page.keyboard.press(key)
    await expect(answer).to_contain_text("The tick at 2027-01-04T10:00:00Z")
    await fits_a_phone(page)


async def test_a_page_says_when_it_has_lost_the_hub_and_catches_up(desk):
    page = await desk.enter("/env/devtest/fleet")
    await page.context.set_offline(True)
    await expect(page.locator("#stale")).to_be_visible()
    await desk.past.agent("newcomer")
    await page.context.set_offline(False)
    await expect(page.locator("tbody")).to_contain_text("newcomer")
    await expect(page.locator("#stale")).to_be_hidden()


async def is_only_text(page):
    await expect(page.locator("main")).to_contain_text(HOSTILE)
    await expect(page.locator("main :is(img, script, [onerror])")).to_have_count(0)


async def test_hostile_text_stays_text(desk, clock):
    past = desk.past
    await past.deploy(description=HOSTILE, args=("{{value}}",))
    await desk.client.set_variable("plant/value", HOSTILE, "devtest")
    await past.agent(HOSTILE, labels={"site": HOSTILE}, problem=HOSTILE, version=HOSTILE)
    await past.holds(HOSTILE)
    await past.records(
        record(0, outcome="failed", message=HOSTILE),
        record(0, schedule=f"plant/{HOSTILE}", run_id=HOSTILE),
        agent=HOSTILE,
    )
    await past.chunks(output("run-0", clock.now(), f"{HOSTILE}\n\x1b[31mred\u202e\n"))
    page = await desk.enter("/runs/run-0")
    await expect(page.locator("#lines span")).to_have_text([HOSTILE, r"\x1b[31mred\u202e"])

    await is_only_text(page)
    for address in every_page("devtest", SCHEDULE):
        if "readers" not in address:
            await page.goto(f"{address}?why={HOSTILE}")
            await is_only_text(page)
