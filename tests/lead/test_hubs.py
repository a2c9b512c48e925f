"""Terms across a hub's restart, its restore from a backup, and several hubs on one store."""

from contextlib import asynccontextmanager

import pytest

from shiftbell.errors import ConflictError
from shiftbell.records import Record
from shiftbell.times import MINUTE, SECOND
from shiftbell_agent.leadership import Leadership
from shiftbell_hub.hub import HubOptions
from shiftbell_hub.lead.successions import own_records
from shiftbell_hub.maintenance import back_up, restore
from shiftbell_hub.server import serving
from shiftbell_hubclient import HubClient
from tests.lead.crew import ENV, NAME, Crew, seat_of
from tests.support.clock import START
from tests.support.hubs import another_hub
from tests.support.ports import reserved_port
from tests.support.proxy import Proxy
from tests.support.waiting import eventually


@pytest.fixture
async def lasting_crew(tmp_path, clock):
    """A crew that outlives its hubs. `async with crew.under(folder)` runs one."""
    port = reserved_port()

    class LastingCrew(Crew):
        @asynccontextmanager
        async def under(self, folder):
            async with serving(HubOptions(state_dir=folder, port=port), clock) as self.hub:
                token = (tmp_path / "hub" / "admin.token").read_text().strip()
                async with HubClient(self.hub.url, token) as self.client:
                    yield

    async with LastingCrew(tmp_path, clock) as crew:
        yield crew


async def test_a_hub_that_was_long_away_reloads_its_terms_and_moves_none(lasting_crew, tmp_path):
    crew = lasting_crew
    async with crew.under(tmp_path / "hub"):
        leader, _ = await crew.pair()
        term = (await crew.placement()).term
    await crew.jump(55 * SECOND)
    await eventually(lambda: leader.outcomes() == ["succeeded"])
    async with crew.under(tmp_path / "hub"):
        await crew.recorded(("a", "succeeded"))
        placement = await crew.placed(lambda placement: placement.failover_armed)
        assert (placement.leader, placement.standby, placement.term) == ("a", "b", term)


async def test_a_restored_hub_waits_for_the_agents_and_learns_who_leads(lasting_crew, tmp_path):
    crew, backup = lasting_crew, tmp_path / "backup"
    async with crew.under(tmp_path / "hub"):
        first = await crew.lone()
        second = await crew.add("b")
        await back_up(tmp_path / "hub", None, backup)
        await crew.client.promote(NAME, ENV, "b")
        await crew.leads(second)
        await eventually(lambda: seat_of(first).term == seat_of(second).term)
        await second.crash()
    await restore(backup, tmp_path / "restored", None)
    async with crew.under(tmp_path / "restored"):
        await crew.deploy(name="plant/later")
        await crew.seen("a", "new")
        placement = await crew.placed(lambda placement: placement.leader == "b")
        assert "restored, and moves nothing until it has heard from b." in placement.why_not_armed
        assert (await crew.client.placements(ENV, "plant/later"))[0].leader is None
        with pytest.raises(ConflictError, match="restored"):
            await crew.client.promote(NAME, ENV, "a")

        await second.start()

        async def both_are_led():
            placements = await crew.client.placements(ENV)
            return all(p.leader and "restored" not in p.why_not_armed for p in placements)

        await eventually(both_are_led)
        await crew.jump(MINUTE)
        await eventually(lambda: second.outcomes(NAME) == ["succeeded"])
        assert first.outcomes(NAME) == []
        assert ("b", "restored") in await crew.changes()
        missed = [Record("id", NAME, "1", "every", "missed", "", 0, START + MINUTE)]
        assert await crew.hub.db.read(own_records, ENV, "a", missed) == []


async def test_two_hubs_share_a_pair_and_the_end_of_one_moves_no_leader(
    tmp_path, postgres_url, clock
):
    options = HubOptions(state_dir=tmp_path / "hub", port=0, database=postgres_url)
    async with serving(options, clock) as hub, Proxy() as balancer:
        token = (hub.state_dir / "admin.token").read_text().strip()
        async with HubClient(hub.url, token) as client, Crew(tmp_path, clock, hub, client) as crew:
            async with another_hub(hub) as other:
                balancer.targets = [int(other.url.rpartition(":")[2])]
                leader, standby = await crew.pair(urls=(balancer.url, None))
                term = (await crew.placement()).term
            await crew.seen("a", "away")
            heard = standby.agent.part(Leadership).member._leaders[crew.identities["a"]]
            while (await crew.standing()).silence == "none":
                await crew.jump(2 * SECOND)
                await eventually(lambda: heard.heard_at == clock.monotonic())
            assert (await crew.standing()).silence == "since-restart"

            balancer.targets = [int(hub.url.rpartition(":")[2])]
            await crew.seen("a", "new")
            placement = await crew.placed(lambda placement: placement.leader == "a")
            assert placement.term == term
            await crew.crash(leader)
            await crew.taken_over_by(standby)


async def test_a_leader_that_is_offline_through_a_restore_stays_the_only_one(
    lasting_crew, tmp_path
):
    """The backup knows both agents, but no term. The other one is connected, and matches."""
    crew, backup = lasting_crew, tmp_path / "backup"
    async with crew.under(tmp_path / "hub"):
        leader, other = await crew.add("a"), await crew.add("b")
        await other.crash()
        await crew.seen("b", "away")
        await back_up(tmp_path / "hub", None, backup)
        await crew.deploy(when_hub_unreachable="keepLeading")
        await crew.leads(leader)
        await leader.crash()
    await restore(backup, tmp_path / "restored", None)
    async with crew.under(tmp_path / "restored"):
        await other.start()
        await crew.deploy(when_hub_unreachable="keepLeading")
        await crew.seen("b", "new")
        placement = await crew.placed(lambda p: "heard from a." in (p.why_not_armed or ""))
        assert placement.leader is None
        await leader.start()
        await crew.placed(lambda p: p.leader == "a" and "restored" not in (p.why_not_armed or ""))
        assert seat_of(other) is None
