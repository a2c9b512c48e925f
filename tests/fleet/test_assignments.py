"""What agents are given, and what they do with it when the hub is away."""

import random
import stat
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftbell.times import MINUTE, SECOND
from shiftbell.wire.assignments import Assignment
from shiftbell.wire.features import FEATURES
from shiftbell_agent import uplink
from shiftbell_hub.deploy.deployments import Catalog, Deployment, Stored
from shiftbell_hub.deploy.matching import matches
from shiftbell_hub.links.agents import holdings_in
from tests.fleet.conftest import ENV, schedule, version_on
from tests.support.waiting import eventually


@pytest.fixture
def database():
    return None


def ticking(script="true", **fields):
    return schedule(script=script, every=MINUTE, singleton=False, **fields)


async def test_an_agent_reboots_and_fires_with_no_hub_and_hears_of_changes_on_return(fleet):
    rig = await fleet.agent()
    await fleet.client.set_variable("plant/word", "one", ENV)
    waits = schedule("plant/waits", every=MINUTE, singleton=False, start_offline=False)
    await fleet.deploy(ticking("echo {{word}} $SHIFTBELL_ENV"), waits, to=[rig])

    rig.proxy.cut()
    await rig.crash()
    await rig.start()
    await fleet.client.set_variable("plant/word", "two", ENV)
    await rig.advance(MINUTE)
    assert rig.lines() == ["one devtest"]
    assert "waits for the hub" in rig.scheduler.problems["plant/waits"]

    rig.proxy.heal()
    await eventually(lambda: version_on(rig, "plant/waits"))
    await rig.advance(MINUTE)
    assert rig.lines() == ["one devtest", "two devtest"]

    await fleet.client.undeploy("plant/job", ENV)
    await eventually(lambda: not version_on(rig))
    rig.proxy.cut()
    await rig.crash()
    await rig.start()
    assert not version_on(rig)


async def test_a_secret_goes_only_to_who_needs_it_and_stays_private_and_masked(fleet):
    near, far = await fleet.agent("near", labels={"site": "a"}), await fleet.agent("far")
    await fleet.client.set_variable("plant/key", "hunter2-first", ENV, secret=True)
    await fleet.client.set_variable("plant/unused", "hunter2-unused", ENV, secret=True)
    script = 'echo "$KEY" ${#KEY}; echo "$KEY" >&2; exit 3'
    needy = schedule(script=script, env={"KEY": "{{key}}"}, requirements={"site": "a"})
    await fleet.deploy(needy, to=[near])
    await fleet.deploy(schedule("plant/other"), to=[near, far])

    def files_with_secrets(rig):
        files = [path for path in rig.state_dir.rglob("*") if path.is_file()]
        return [path for path in files if b"hunter2" in path.read_bytes()]

    output = await fleet.output(await fleet.client.invoke("plant/job", ENV))
    assert any(line.endswith(" 13") for line in output)
    assert "hunter2" not in f"{output} {await fleet.records()} {await near.printed()}"
    assert files_with_secrets(far) == []
    [file] = files_with_secrets(near)
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("hunter2-first", 0o600)

    await fleet.client.set_variable("plant/key", "hunter2-second", ENV, secret=True)
    await eventually(lambda: near.scheduler.jobs["plant/job"].secrets == ("hunter2-second",))
    [file] = files_with_secrets(near)
    assert file.read_text() == "hunter2-second"

    near.proxy.cut()
    await near.crash()
    file.unlink()
    await near.start()
    assert "lost the secret key" in near.scheduler.problems["plant/job"]
    near.proxy.heal()
    await eventually(lambda: version_on(near))


async def test_an_agent_that_reconnects_is_sent_only_what_changed(fleet):
    rig = await fleet.agent()
    bulky = [schedule(f"plant/job-{n}", f"echo {random_text(n)}") for n in range(40)]
    await fleet.deploy(*bulky, to=[rig])
    first_time = rig.proxy.carried["down"]

    rig.proxy.cut()
    await fleet.deploy(schedule())
    rig.proxy.heal()
    await eventually(lambda: version_on(rig))
    assert len(rig.scheduler.jobs) == 41
    assert rig.proxy.carried["down"] - first_time < first_time / 10


def random_text(seed):
    return random.Random(seed).randbytes(2000).hex()


async def test_a_timed_pause_ends_by_itself_offline_and_its_ticks_are_recorded(fleet):
    rig = await fleet.agent()
    await fleet.deploy(ticking(), to=[rig])
    await fleet.client.pause("plant/job", ENV, 2 * MINUTE + SECOND)
    await eventually(lambda: rig.scheduler.jobs["plant/job"].paused_until)
    rig.proxy.cut()
    await rig.advance(3 * MINUTE)
    paused, ran = rig.records()
    assert (paused.outcome, paused.ticks, ran.outcome) == ("skipped", 2, "succeeded")
    assert "paused" in paused.message


async def test_a_change_names_the_agents_that_have_not_heard_of_it(fleet):
    rig = await fleet.agent()
    await fleet.deploy(ticking(), to=[rig])
    await eventually(lambda: fleet.hub.db.read(holdings_in, ENV))
    rig.proxy.cut()
    await fleet.connected("line-1", False)
    paused = await fleet.client.pause("plant/job", ENV)
    assert paused.warnings == ["Out of touch, and going on as before: line-1."]


async def test_ticks_in_a_pause_do_not_run_after_resuming(fleet):
    rig = await fleet.agent()
    await fleet.deploy(ticking(), to=[rig])
    await fleet.client.pause("plant/job", ENV)
    await eventually(lambda: rig.scheduler.jobs["plant/job"].paused_until)
    await rig.advance(MINUTE + SECOND)
    await fleet.client.resume("plant/job", ENV)
    await eventually(lambda: not rig.scheduler.jobs["plant/job"].paused_until)
    await rig.advance(MINUTE)
    assert rig.outcomes() == ["skipped", "succeeded"]


async def test_an_agent_without_a_label_or_a_feature_is_not_given_the_schedule(fleet, monkeypatch):
    monkeypatch.setattr(uplink, "FEATURES", FEATURES - {"timeout"})
    rig = await fleet.agent(labels={"site": "a"})
    changes = await fleet.deploy(
        schedule("plant/new", timeout=MINUTE),
        schedule("plant/far", requirements={"site": "a", "line": "3"}),
    )
    assert [warning for change in changes for warning in change.warnings] == [
        "The agent line-1 is too old for this schedule (timeout). Upgrade it.",
        "No agent has the label line=3. Start one with --label line=3.",
    ]
    await fleet.deploy(schedule(), to=[rig])
    assert list(rig.scheduler.jobs) == ["plant/job"]


labels = st.dictionaries(st.sampled_from("abc"), st.sampled_from("12"))


@given(st.lists(labels, max_size=8), labels)
def test_the_index_finds_what_testing_every_pair_would(requirements, own):
    schedules = [schedule(f"p/{n}", requirements=wanted) for n, wanted in enumerate(requirements)]
    catalog = Catalog(
        None, {s.name: Deployment(ENV, Stored(Assignment(s), 0, "")) for s in schedules}
    )
    agent = SimpleNamespace(name="x", labels=own, features=FEATURES)
    found = sorted(deployment.name for deployment in catalog.matching(agent))
    assert found == [s.name for s in schedules if matches(s, agent)]
