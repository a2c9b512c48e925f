"""Versions, deployments and values, with no agent."""

import pytest

from shiftbell.api.deploying import DeploymentSpec, VariableSpec
from shiftbell.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError
from shiftbell.schedule import Reaction
from shiftbell.times import HOUR, MINUTE
from shiftbell_hub.deploy import deployments
from shiftbell_hubclient import HubClient
from tests.fleet.conftest import ENV, schedule

on_sqlite = pytest.mark.parametrize("database", [None])


async def deployed(hub, env=ENV):
    return {found.name: found for found in await hub.db.read(deployments.deployed, env)}


async def version_numbers(client, name="plant/job"):
    return [found.version for found in await client.versions(name)]


async def test_versions_count_up_and_never_change(client):
    actions = [(await client.apply([schedule(script=s)]))[0].action for s in ("a", "a", "b", "a")]
    assert actions == ["created", "unchanged", "changed", "changed"]
    assert await version_numbers(client) == ["0.1.2", "0.1.1", "0.1.0"]

    await client.apply([schedule(script="c", version="2.9")])
    with pytest.raises(ConflictError, match="never changes"):
        await client.apply([schedule(script="d", version="2.9")])
    assert (await client.apply([schedule(script="d")]))[0].version == "2.10"


async def test_documents_apply_as_a_whole_or_not_at_all(hub, client):
    with pytest.raises(NotFoundError, match="plant/absent"):
        await client.apply(
            [schedule()],
            [VariableSpec("plant/x", "1", ENV)],
            [DeploymentSpec("plant/job", ENV), DeploymentSpec("plant/absent", ENV)],
        )
    assert await version_numbers(client) == []
    assert await client.variables() == []
    assert await deployed(hub) == {}


async def test_a_dry_run_gives_diffs_and_changes_nothing(hub, client):
    await client.apply([schedule(script="old"), schedule("plant/gone")], deploy_to=ENV)
    changes = await client.apply(
        [schedule(script="new")], prune="plant", deploy_to=ENV, dry_run=True
    )

    assert [(change.kind, change.name, change.action) for change in changes] == [
        ("schedule", "plant/job", "changed"),
        ("schedule", "plant/gone", "removed"),
        ("deployment", "plant/gone", "removed"),
        ("deployment", "plant/job", "changed"),
    ]
    lines = changes[0].diff.splitlines()
    assert any(line.startswith("-") and "old" in line for line in lines)
    assert any(line.startswith("+") and "new" in line for line in lines)
    versions = {name: found.version for name, found in (await deployed(hub)).items()}
    assert versions == {"plant/gone": "0.1.0", "plant/job": "0.1.0"}


async def test_pruning_removes_only_that_projects_other_schedules(hub, client):
    names = ["plant/job", "plant/old", "plant_2/job"]
    await client.apply([schedule(name) for name in names], deploy_to="production")
    await client.apply([schedule()], prune="plant")
    assert list(await deployed(hub, "production")) == ["plant/job", "plant_2/job"]
    with pytest.raises(NotFoundError):
        await client.deploy("plant/old", ENV)
    with pytest.raises(InvalidError, match="would remove all"):
        await client.apply([schedule()], prune="plant_2")


@on_sqlite
async def test_a_new_version_runs_only_once_it_is_deployed(hub, client):
    await client.apply([schedule(script="a")], deploy_to=ENV)
    [change] = await client.apply([schedule(script="b")])
    assert change.warnings == [
        "devtest runs 0.1.0 until `shiftbell deploy plant/job --env devtest`."
    ]
    assert (await deployed(hub))["plant/job"].version == "0.1.0"

    change = await client.deploy("plant/job", ENV)
    assert change.message == "Deployed plant/job 0.1.1 to devtest."
    assert change.warnings == ["No agent has joined this environment."]
    assert (await client.deploy("plant/job", ENV)).action == "unchanged"
    with pytest.raises(NotFoundError, match=r"newest are 0\.1\.1, 0\.1\.0"):
        await client.deploy("plant/job", ENV, "7")


@on_sqlite
async def test_each_rollback_goes_further_back_and_keeps_a_pause(hub, client, clock):
    for script in "abc":
        await client.apply([schedule(script=script)], deploy_to=ENV)
    await client.pause("plant/job", ENV)
    assert [(await client.rollback("plant/job", ENV)).version for _ in "ba"] == ["0.1.1", "0.1.0"]
    assert (await deployed(hub))["plant/job"].paused(clock.now())
    with pytest.raises(ConflictError, match="No version"):
        await client.rollback("plant/job", ENV)


@on_sqlite
async def test_deployment_documents_set_version_state_and_overrides(hub, client, clock):
    await client.apply([schedule(cron="{{when}}")], [VariableSpec("plant/when", "0 1 * * *")])
    await client.apply([schedule(cron="{{when}}", script="b")])
    specs = [
        DeploymentSpec("plant/job", ENV, "0.1.0", "paused", {"when": "0 2 * * *"}),
        DeploymentSpec("plant/job", "production"),
    ]
    await client.apply(deployments=specs)

    def facts(found):
        return found.version, found.resolved.cron, found.paused(clock.now())

    assert facts((await deployed(hub))["plant/job"]) == ("0.1.0", "0 2 * * *", True)
    assert facts((await deployed(hub, "production"))["plant/job"]) == ("0.1.1", "0 1 * * *", False)
    assert {change.action for change in await client.apply(deployments=specs)} == {"unchanged"}
    await client.apply(deployments=[DeploymentSpec("plant/job", ENV, state="undeployed")])
    assert await deployed(hub) == {}


async def test_each_environment_has_its_own_cron_and_history_keeps_the_old_one(hub, client, clock):
    for env in (ENV, "production"):
        changes = await client.apply([schedule(cron="{{close-cron}}")], deploy_to=env)
    assert "There is no value for close-cron." in changes[-1].warnings[0]
    await client.set_variable("plant/close-cron", "0/30 * * * * ?", ENV)
    words = "Every 30 seconds (0/30 * * * * ?, from close-cron)"
    assert (await deployed(hub))["plant/job"].words == words
    assert (await deployed(hub, "production"))["plant/job"].resolved is None

    then = clock.now()
    clock.advance(HOUR)
    change = await client.unset_variable("plant/close-cron", ENV)
    assert change.warnings == ["Without it, plant/job cannot run in devtest."]
    at_time = deployments.deployed_at_time
    assert (await hub.db.read(at_time, ENV, "plant/job", then + MINUTE)).words == words
    assert await hub.db.read(at_time, ENV, "plant/job", then - 1) is None


@on_sqlite
async def test_a_value_that_a_schedule_cannot_use_is_refused_when_it_is_set(client):
    await client.apply([schedule(cron="{{when}}", script="echo {{word}} {{unset}}")])
    for name, value, secret, why in [
        ("plant/when", "61 * * * *", False, "not valid"),
        ("plant/when", "* * * * *", True, "cannot be a secret"),
        ("plant/word", "a; reboot", False, "shell"),
        ("plant/word", "hunter2; reboot", True, "shell"),
        ("plant/word", "a\0b", False, "NUL"),
        ("plant/other", "x" * 70_000, False, "limit"),
        ("word", "x", False, "PROJECT/NAME"),
    ]:
        with pytest.raises(InvalidError, match=why) as refusal:
            await client.set_variable(name, value, ENV, secret)
        assert "hunter2" not in str(refusal.value)
    with pytest.raises(InvalidError, match="not valid"):
        await client.apply(variables=[VariableSpec("plant/when", "soon")])
    many = [VariableSpec(f"plant/v{n}", "x" * 60_000) for n in range(20)]
    greedy = schedule(env={f"V{n}": f"{{{{v{n}}}}}" for n in range(20)})
    with pytest.raises(InvalidError, match="add up"):
        await client.apply([greedy], many, deploy_to=ENV)
    assert await client.variables() == []


@on_sqlite
async def test_a_secret_is_never_stored_or_shown_in_the_clear(hub, client):
    await client.set_variable("plant/key", "hunter2-hunter2", ENV, secret=True)
    await client.apply([schedule(env={"KEY": "{{key}}"})], deploy_to=ENV)

    [listed] = await client.variables()
    assert (listed.secret, listed.value) == (True, None)
    assert (await deployed(hub))["plant/job"].resolved.env == {"KEY": "%secret%"}
    assert not any(b"hunter2" in path.read_bytes() for path in hub.state_dir.glob("hub.db*"))
    with pytest.raises(ConflictError, match="is a secret"):
        await client.set_variable("plant/key", "plain", ENV)


@on_sqlite
async def test_reactions_that_would_set_each_other_off_are_refused(client):
    def after(name, other):
        return schedule(f"plant/{name}", after=Reaction(f"plant/{other}"))

    await client.apply([after("a", "b"), after("b", "c")], deploy_to=ENV)
    with pytest.raises(InvalidError, match="plant/c after plant/a after plant/b after plant/c"):
        await client.apply([after("c", "a")])
    # The latest versions have no cycle, but with the one that is deployed there would be.
    await client.apply([schedule("plant/b"), after("c", "a")])
    with pytest.raises(InvalidError, match="for ever"):
        await client.deploy("plant/c", ENV)


@on_sqlite
async def test_an_operator_of_one_environment_cannot_apply_to_another(hub, client):
    token = (await client.create_token("operator", ENV)).token
    async with HubClient(hub.url, token) as operator:
        await operator.apply([schedule()], deploy_to=ENV)
        for overreach in (
            {"deploy_to": "production"},
            {"deployments": [DeploymentSpec("plant/job", "production")]},
            {"variables": [VariableSpec("plant/x", "1", "production")]},
            {"variables": [VariableSpec("plant/x", "1")]},
            {"prune": "plant"},
        ):
            with pytest.raises(ForbiddenError):
                await operator.apply([schedule()], **overreach)
