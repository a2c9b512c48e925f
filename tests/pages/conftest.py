import aiohttp
import pytest

from tests.fleet.conftest import fleet  # noqa: F401 - a fixture
from tests.observing.conftest import Past


@pytest.fixture
def past(hub, client):
    return Past(hub, client)


@pytest.fixture
async def stranger(hub):
    """Speaks HTTP as a browser on one of the hub's pages would, and has not logged in."""
    jar = aiohttp.CookieJar(unsafe=True)  # which allows a host that is an IP address
    async with aiohttp.ClientSession(hub.url, cookie_jar=jar, headers={"Origin": hub.url}) as made:
        yield made


@pytest.fixture
async def admin(stranger, admin_token):
    await log_in(stranger, admin_token)
    return stranger


async def log_in(session, token, address="/login"):
    async with session.post(address, data={"token": token}, allow_redirects=False) as response:
        await response.read()
    return response


async def text_of(session, address, status=200, **options):
    async with session.get(address, allow_redirects=False, **options) as response:
        text = await response.text()
    assert response.status == status, f"{address}: {text[-400:]}"
    return text


def every_page(env, schedule):
    own = ["", "/fleet", "/events", "/readers", "/timeline", f"/schedules/{schedule}"]
    return [f"/env/{env}{each}" for each in own]
