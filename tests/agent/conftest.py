import pytest

from tests.support.rig import Gate, Rig


@pytest.fixture
async def rig(tmp_path, clock):
    async with Rig(tmp_path / "agent", clock) as rig:
        yield rig


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()
