import pytest

from tests.lead.crew import Crew


@pytest.fixture
async def crew(tmp_path, clock, hub, client):
    async with Crew(tmp_path, clock, hub, client) as crew:
        yield crew
