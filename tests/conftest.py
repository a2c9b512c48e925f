import pytest
from hypothesis import HealthCheck, settings

from tests.support.clock import ManualClock
from tests.support.postgres import new_database, postgres_server

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as url:
        yield url


@pytest.fixture
async def postgres_url(postgres):
    """An empty database."""
    return await new_database(postgres)


@pytest.fixture(params=["sqlite", "postgresql"])
async def database(request):
    """What --database would be. Override it with None where the kind cannot matter."""
    if request.param == "sqlite":
        return None
    return await new_database(request.getfixturevalue("postgres"))


@pytest.fixture
async def hub(tmp_path, database, clock):
    """A hub in this process, on a real socket and the manual clock."""
    from shiftbell_hub.hub import HubOptions
    from shiftbell_hub.server import serving

    options = HubOptions(state_dir=tmp_path / "hub", port=0, database=database)
    async with serving(options, clock) as hub:
        yield hub


@pytest.fixture
def admin_token(hub):
    return (hub.state_dir / "admin.token").read_text().strip()


@pytest.fixture
async def client(hub, admin_token):
    from shiftbell_hubclient import HubClient

    async with HubClient(hub.url, admin_token) as client:
        yield client


@pytest.fixture
async def site(tmp_path):
    from tests.support.site import Site

    async with Site(tmp_path) as site:
        yield site
        for service in site.services:
            print(f"--- {service.argv[1:]}\n{service.output[-6000:]}")


@pytest.fixture
def shiftbell(site):
    """`await shiftbell("validate", path, code=2)` runs the installed command in tmp_path."""
    return site.run
