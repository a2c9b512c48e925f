import pytest

from shiftbell.times import HOUR
from shiftbell_hub.pages.login import LINK_LASTS, LOGIN_LASTS, login_link
from shiftbell_hub.pages.visit import REFRESH_HEADER
from tests.pages.conftest import every_page, log_in, text_of
from tests.support.outboxes import SCHEDULE, chunk, record

OVERVIEW = "/env/devtest"
ACTIONS = f"{OVERVIEW}/schedules/{SCHEDULE}"


@pytest.fixture
def database():
    return None


async def is_paused(client):
    return (await client.status(SCHEDULE, "devtest")).schedules[0].concerns[-1].message == "Paused."


async def test_nothing_is_shown_before_login(stranger, past):
    await past.chunks(chunk(1))
    for address in [*every_page("devtest", SCHEDULE), "/", "/runs/run-1", "/runs/run-1/download"]:
        assert await text_of(stranger, address, 303) == ""
    assert await text_of(stranger, OVERVIEW, 401, headers={REFRESH_HEADER: "1"}) == ""


async def test_the_cookie_is_hidden_from_scripts_and_does_not_show_the_token(stranger, admin_token):
    [cookie] = (await log_in(stranger, f"  {admin_token}\n")).cookies.values()
    assert (cookie["httponly"], cookie["samesite"]) == (True, "Lax")
    assert admin_token not in cookie.value
    async with stranger.get(OVERVIEW) as response:
        policy = response.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy


async def test_login_leads_only_to_the_hubs_own_pages(stranger, admin_token):
    for wanted, reached in {
        "/env/devtest/fleet%3Fq%3Da": "/env/devtest/fleet?q=a",
        "//other.invalid": "/",
        "/%5Cother.invalid": "/",
        "/%09/other.invalid": "/",
        "https://other.invalid": "/",
    }.items():
        response = await log_in(stranger, admin_token, f"/login?next={wanted}")
        assert response.headers["Location"] == reached


async def test_bad_tokens_agents_tokens_and_damaged_cookies_are_refused(stranger, client, hub):
    assert (await log_in(stranger, "sb_wrong")).status == 401
    assert (await log_in(stranger, "x" * 100_000)).status == 413
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert (await stranger.post("/login", data=b"token=\xff", headers=form)).status == 400
    agent = await client.create_token("agent", "devtest")
    assert (await log_in(stranger, agent.token)).status == 403
    name = f"shiftbell-{hub.url.rpartition(':')[2]}"
    for value in ("nonsense", hub.keys.seal("some secret")):
        await text_of(stranger, OVERVIEW, 303, cookies={name: value})


async def test_a_login_ends_with_its_token_or_its_time(stranger, client, clock, admin_token):
    for end, lasts in (("revoke", None), ("expire", HOUR), ("age", None)):
        made = await client.create_token("viewer", expires_in=lasts)
        await log_in(stranger, made.token)
        await text_of(stranger, OVERVIEW)
        if end == "revoke":
            await client.revoke_token(made.id)
        else:
            clock.step(lasts or LOGIN_LASTS)
        await text_of(stranger, OVERVIEW, 303)


async def test_a_link_logs_in_once_and_not_for_long(stranger, hub, clock, admin_token):
    link, late = (login_link(hub, "", admin_token) for _ in range(2))
    assert admin_token not in link
    await text_of(stranger, link, 303)
    await text_of(stranger, OVERVIEW)
    await text_of(stranger, link, 303)  # used, but this browser is in already
    stranger.cookie_jar.clear()
    assert "has been used" in await text_of(stranger, link, 401)
    clock.step(LINK_LASTS)
    await text_of(stranger, late, 401)


async def test_changes_from_another_site_are_refused(admin, past, client, hub):
    await past.deploy()
    pause = {"data": {"action": "pause"}, "allow_redirects": False}
    for headers in (
        {"Origin": "http://other.invalid"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        for address in (ACTIONS, "/runs/run-1/cancel", "/logout", "/login"):
            assert (await admin.post(address, headers=headers, **pause)).status == 403
    assert not await is_paused(client)
    assert (await admin.post(ACTIONS, **pause)).status == 303
    assert await is_paused(client)


async def test_a_viewer_cannot_act_even_without_the_buttons(stranger, past, client):
    await past.deploy()
    await log_in(stranger, (await client.create_token("viewer")).token)
    for action in ("invoke", "pause", "resume", "rollback"):
        assert (await stranger.post(ACTIONS, data={"action": action})).status == 403
    assert (await stranger.post("/runs/run-1/cancel")).status == 403
    assert not await is_paused(client)


async def test_a_token_for_one_environment_sees_nothing_of_another(admin, past, client):
    await past.deploy(args=("{{url}}",))
    await client.set_variable("plant/url", "only-for-devtest", "devtest")
    await past.records(record(1))
    await past.chunks(chunk(1))
    await past.agent("line-1")
    await past.running("line-1", "in-flight", 0)
    runs = ["/runs/run-1", "/runs/run-1/download", "/runs/in-flight"]
    for address in [*every_page("devtest", SCHEDULE), *runs]:
        await text_of(admin, address)  # so that there are answers to be shared

    await log_in(admin, (await client.create_token("admin", "production")).token)
    for headers in ({REFRESH_HEADER: "1"}, {}):
        for address in every_page("devtest", SCHEDULE):
            await text_of(admin, address, 403, headers=headers)
        for address in runs:
            await text_of(admin, address, 404, headers=headers)
        for address in every_page("production", SCHEDULE):
            assert "devtest" not in await text_of(admin, address, headers=headers)
