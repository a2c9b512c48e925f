"""Each file in formats/ is a backup that a released hub wrote. All of them must keep opening."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from shiftbell.errors import ConflictError
from shiftbell_hub import maintenance
from shiftbell_hub.hub import HubOptions
from shiftbell_hub.schema import present_format
from shiftbell_hub.server import serving
from shiftbell_hub.tables.base import metadata
from shiftbell_hubclient import HubClient
from tests.support.outboxes import SCHEDULE

BACKUPS = sorted(Path(__file__).with_name("formats").glob("*.backup"))


def test_the_present_format_has_a_sample():
    assert BACKUPS[-1].stem == present_format()


@pytest.mark.parametrize("backup", BACKUPS, ids=lambda path: path.stem)
async def test_every_format_opens_whole(backup, database, tmp_path, clock):
    await maintenance.restore(backup, tmp_path, database)
    options = HubOptions(state_dir=tmp_path, port=0, database=database)
    token = (tmp_path / "admin.token").read_text()
    async with serving(options, clock) as hub, HubClient(hub.url, token) as client:
        runs = [event.run_id async for event in client.events("devtest", "schedule")]
        assert runs == ["run-0", "run-1", "run-2"]
        lines = [line.line async for line in client.logs(SCHEDULE, "devtest")]
        assert lines == [f"line of run {n}" for n in range(3)]
        [status] = (await client.status(SCHEDULE, "devtest")).schedules
        assert (status.version, status.runs) == ("0.1.0", 3)
        assert [agent.name for agent in await client.list_agents()] == ["line-1"]
        assert [alert.name for alert in await client.alerts()] == ["plant"]


async def test_migrations_make_the_tables_that_the_code_uses(hub):
    def differences(tx):
        return compare_metadata(MigrationContext.configure(tx.connection), metadata)

    assert await hub.db.read(differences) == []


async def test_a_newer_format_is_refused(tmp_path):
    options = HubOptions(state_dir=tmp_path, port=0)
    async with serving(options):
        pass
    with closing(sqlite3.connect(tmp_path / "hub.db", autocommit=True)) as store:
        store.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(ConflictError, match="format 9999, from a newer Shiftbell"):
        async with serving(options):
            pass
