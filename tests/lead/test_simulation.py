"""The simulator passes the real rules, and fails each weakened one."""

import pytest
from msgspec.structs import replace

from shiftbell.lead import placing, seat, standing
from shiftbell.wire.lead import Accepted
from simulate import replay
from simulation.agent import Agent
from simulation.hub import Hub
from simulation.story import play
from simulation.world import DoubleRunError, NoProgressError


def test_no_tick_runs_twice_and_every_row_of_the_fault_table_holds():
    worlds = [play(seed) for seed in range(500)]
    assert sum(world.takeovers for world in worlds) > 250


def test_a_seed_replays_the_same_trace(capsys):
    assert replay(11) == 0
    first = capsys.readouterr().out
    replay(11)
    assert capsys.readouterr().out == first
    assert "RUNS t" in first and "all is mended" in first


def change_result(monkeypatch, owner, name, change):
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: change(real(*args)))


def change_disk_at_boot(monkeypatch, kind, change):
    boot = kind.boot

    def forgetful_boot(node):
        if not node.up:
            node.disk = change(node.disk)
        boot(node)

    monkeypatch.setattr(kind, "boot", forgetful_boot)


def arming_before_the_leaders_answer(monkeypatch):
    change_result(monkeypatch, placing, "renew", lambda row: replace(row, spent=row.term.taken))


def an_answer_without_the_claims(monkeypatch):
    change_result(monkeypatch, seat, "accepted", lambda answer: replace(answer, claims=()))


def an_answer_without_the_seconds_it_keeps(monkeypatch):
    def shortened(answer):
        return Accepted(answer.schedule, answer.number, answer.claims, 0)

    change_result(monkeypatch, seat, "accepted", shortened)


def ignoring_the_standbys_grants_at_takeover(monkeypatch):
    change_result(monkeypatch, seat, "sealed", lambda sealed: replace(sealed, granted=None))


def granting_after_sealing(monkeypatch):
    monkeypatch.setattr(seat.Seat, "stands_by", lambda self, me: self.term.standby == me)


def keeping_claims_only_in_memory(monkeypatch):
    change_disk_at_boot(monkeypatch, Agent, lambda disk: disk | {"ledger": None})


def keeping_the_standbys_grants_only_in_memory(monkeypatch):
    def without_grants(disk):
        return disk | {"seat": replace(disk["seat"], granted=None)} if "seat" in disk else disk

    change_disk_at_boot(monkeypatch, Agent, without_grants)


def keeping_the_hubs_grants_only_in_memory(monkeypatch):
    hear, when_armed = standing.hear, {}

    def remembering_the_answer(before, *args):
        row = hear(before, *args)
        if row.armed and not before.armed:
            when_armed[row.term] = row.spent
        return row

    def without_grants(disk):
        row, contacts = disk
        return replace(row, spent=row.spent and when_armed[row.term]), contacts

    monkeypatch.setattr(standing, "hear", remembering_the_answer)
    change_disk_at_boot(monkeypatch, Hub, without_grants)


def a_release_without_the_claims(monkeypatch):
    change_result(
        monkeypatch, seat, "released", lambda said: replace(said, claims=(), settled=None)
    )


def trusting_a_restored_hub(monkeypatch):
    monkeypatch.setattr(Hub, "all_confirmed", lambda hub: True)


def first_double_run(seeds):
    for seed in seeds:
        try:
            play(seed)
        except DoubleRunError:
            return seed
        except NoProgressError:
            pass
    return None


@pytest.mark.parametrize(
    "weaken",
    [
        arming_before_the_leaders_answer,
        an_answer_without_the_claims,
        an_answer_without_the_seconds_it_keeps,
        ignoring_the_standbys_grants_at_takeover,
        granting_after_sealing,
        keeping_claims_only_in_memory,
        keeping_the_standbys_grants_only_in_memory,
        keeping_the_hubs_grants_only_in_memory,
        a_release_without_the_claims,
        trusting_a_restored_hub,
    ],
)
def test_a_weakened_rule_runs_a_tick_twice(monkeypatch, weaken):
    weaken(monkeypatch)
    assert first_double_run(range(10_000)) is not None
