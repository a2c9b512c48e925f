"""The installed commands, against a hub and an agent in this process."""

import pytest

from tests.fleet.conftest import ENV, schedule
from tests.support.rig import Gate


@pytest.fixture
def database():
    return None


@pytest.fixture(autouse=True)
def _logged_in(site, hub, admin_token):
    site.use_hub(hub.url, admin_token)


async def test_values_are_set_listed_and_unset(shiftbell, fleet):
    rig = await fleet.agent()
    await shiftbell("variable", "set", "plant/offset", "-5")
    await shiftbell("secret", "set", "plant/key", stdin="\ufefftwo\nlines\r\n")
    refused = await shiftbell("secret", "set", "plant/key", "hunter2", code=2)
    assert "standard input" in refused.err and "hunter2" not in refused.err

    await fleet.deploy(schedule(env={"KEY": "{{key}}", "OFFSET": "{{offset}}"}), to=[rig])
    assert rig.scheduler.jobs["plant/job"].schedule.env == {"KEY": "two\nlines", "OFFSET": "-5"}
    listed = [line.split()[:3] for line in (await shiftbell("variable", "list")).out.splitlines()]
    assert listed[1:] == [["plant/key", ENV, "(secret)"], ["plant/offset", ENV, "-5"]]
    unset = await shiftbell("secret", "unset", "plant/key")
    assert unset.out == "Removed the secret plant/key in devtest.\n"
    assert "plant/job cannot run" in unset.err


async def test_each_change_names_its_environment(shiftbell, fleet):
    await fleet.deploy(schedule())
    for command, said in [
        (["pause", "--for", "2h"], "Paused plant/job in devtest until 2027-01-04T14:00:00Z."),
        (["resume"], "Resumed plant/job in devtest."),
        (["undeploy"], "Undeployed plant/job from devtest."),
    ]:
        assert (await shiftbell(*command, "plant/job")).out == f"{said}\n"


async def test_invoke_prints_as_it_goes_and_ends_when_its_run_is_cancelled(site, fleet, tmp_path):
    gate = Gate(tmp_path / "gate")
    await fleet.agent()
    await fleet.deploy(
        schedule(script=f"echo so far; {gate.script}"), schedule("plant/absent", command="./absent")
    )
    invoking = site.start("invoke", "plant/job")
    await invoking.printed("so far")
    [item] = await fleet.queue("running")
    assert "Told line-1 to end" in (await site.run("cancel", item.run_id)).out
    assert await invoking.exited() != 0
    assert "cancelled" in invoking.output

    *_, record = (await site.run("invoke", "plant/absent", "--json", code=127)).rows
    assert record["outcome"] == "not-started"


async def test_documents_can_be_piped_to_diff_and_apply(shiftbell):
    text = "apiVersion: shiftbell/v1\nkind: schedule\nmetadata: {name: a}\nspec: {command: date}"
    assert "Would create" in (await shiftbell("diff", "-f", "-", stdin=text)).out
    assert (await shiftbell("apply", "-f", "-", stdin=text)).out == "Stored default/a 0.1.0.\n"
