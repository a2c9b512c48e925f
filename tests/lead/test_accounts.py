"""An agent settles the ticks that were its own, and never touches those of another leader."""

from shiftbell.ledger import Permit
from shiftbell.times import MINUTE, SECOND
from tests.lead.crew import NAME
from tests.support.clock import START
from tests.support.rig import Rig, job

SINGLETON = job(NAME, every=MINUTE, catch_up="all", catch_up_window=60 * MINUTE, needs_permit=True)


def minutes(rig):
    return [(r.outcome, (r.scheduled_at - START) // MINUTE, r.ticks) for r in rig.records()]


async def test_a_former_leader_owes_nothing_when_singleton_is_turned_off(tmp_path):
    async with Rig(tmp_path / "agent") as rig:
        rig.scheduler.permit(NAME, Permit())
        await rig.give(SINGLETON, source="hub")
        await rig.advance(MINUTE + SECOND)
        rig.scheduler.permit(NAME, None)
        await rig.advance(3 * MINUTE)

        everywhere = job(NAME, every=MINUTE, catch_up="all", catch_up_window=60 * MINUTE)
        await rig.give(everywhere, source="hub")
        await rig.advance(MINUTE)
        assert minutes(rig) == [("succeeded", 1, 1), ("succeeded", 5, 1)]


async def test_a_deposed_leader_settles_its_ticks_while_the_schedule_waits_for_the_hub(tmp_path):
    async with Rig(tmp_path / "agent") as rig:
        rig.scheduler.permit(NAME, Permit())
        await rig.give(SINGLETON, source="hub")
        await rig.advance(MINUTE + SECOND)
        await rig.give(source="hub", problems={NAME: "It waits for the hub."})
        await rig.advance(3 * MINUTE)

        rig.scheduler.give_up(NAME, None, START + 3 * MINUTE, "it lost the lead")
        await rig.settle()
        assert minutes(rig) == [("succeeded", 1, 1), ("missed", 2, 2)]
