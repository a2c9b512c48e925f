"""One storm of the fault campaign. scripts/fault_campaign.py runs forty."""

import random

from msgspec.structs import replace

from campaign import faults
from campaign.audit import Accounts, audit
from campaign.factory import factory_in
from campaign.faults import Fault, weather


async def test_the_promises_hold_through_a_storm_of_every_kind_of_fault(tmp_path):
    source = random.Random(1)
    async with factory_in(tmp_path, pace=0.25) as factory:
        [hub] = factory.hubs
        [placement] = await factory.client.placements("devtest", "plant/pair")
        leader = next(agent for agent in factory.agents if agent.name == placement.leader)
        targets = [(kind, hub) for kind in faults.OF_HUBS]
        targets += [(kind, source.choice(factory.agents)) for kind in faults.OF_AGENTS]
        storm = [
            Fault(
                source.uniform(3, 8), kind, machine, source.uniform(0.2, 1.5), source.getrandbits(8)
            )
            for kind, machine in targets
            if kind is not faults.full_disk  # that takes a mount
        ]
        await weather(factory, [Fault(0, faults.kill, leader, 4, 0), *storm], print)

        accounts, violations = await audit(factory)

    assert violations == []
    assert_that_the_audit_would_notice(accounts)


def assert_that_the_audit_would_notice(sound):
    def found(stamps=sound.stamps, records=sound.records):
        return "\n".join(Accounts(sound.ticks, stamps, sound.kept, records).violations())

    kept = {record.run_id for records in sound.kept.values() for record in records}
    stamp = next(s for s in sound.stamps if s.tick in sound.ticks and s.run_id in kept)
    record = next(r for r in sound.records if r.run_id == stamp.run_id)
    others = [r for r in sound.records if r is not record]
    assert "Ran 2 times" in found(stamps=[*sound.stamps, stamp._replace(run_id="again")])
    assert "Stored 2 times" in found(records=[*sound.records, record])
    assert "Counted twice" in found(records=[*sound.records, replace(record, run_id="again")])
    assert "Lost" in found(records=others)
    assert "Not accounted for" in found(records=others)
    assert "Out of order" in found(records=sound.records[::-1])
