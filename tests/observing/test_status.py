import pytest

from shiftbell.errors import NotFoundError
from shiftbell.schedule import Schedule
from shiftbell.times import DAY, HOUR, MINUTE, to_datetime
from tests.observing.conftest import ENV
from tests.support.clock import START
from tests.support.outboxes import SCHEDULE, record


async def the_row(client):
    [row] = (await client.status()).schedules
    return row


def said(row):
    return " ".join(concern.message for concern in row.concerns)


async def test_a_failed_command_is_failing_and_an_absent_agent_is_not(client, past):
    await past.deploy()
    await past.agent("line-1")
    await past.holds("line-1")
    await past.records(record(-60), record(-30, outcome="failed", message="Disk is full."))
    row = await the_row(client)
    assert (row.state, row.version, row.runs, row.failures) == ("failing", "0.1.0", 2, 1)
    assert (row.last_outcome, row.last_success) == ("failed", to_datetime(START - MINUTE))
    assert (row.next_tick, row.recent_outcomes) == (
        to_datetime(START + HOUR),
        ["succeeded", "failed"],
    )
    assert "Disk is full." in said(row)

    await past.records(record(-20))
    assert (await the_row(client)).state == "ok"

    await past.agent("line-1", connected=False, last_contact=START - DAY, backlog=7)
    report = await client.status()
    [row], [agent] = report.schedules, report.agents
    assert (row.state, row.last_outcome) == ("out-of-touch", "succeeded")
    assert (agent.last_contact, agent.backlog) == (to_datetime(START - DAY), 7)
    assert "Out of touch since 2027-01-03T12:00:00Z" in said(agent)


class TestFindings:
    @pytest.fixture
    def database(self):
        return None

    async def test_a_queued_schedule_is_blocked_only_if_every_worker_refuses(self, client, past):
        await past.deploy(dispatch="queue", singleton=True)
        for name in ("line-1", "line-2"):
            await past.agent(name)
        await past.holds("line-1", problem="Refused.")
        row = await the_row(client)
        assert (row.state, [concern.severity for concern in row.concerns]) == ("ok", ["warning"])
        await past.holds("line-2", problem="Refused.")
        assert (await the_row(client)).state == "blocked"

    async def test_one_agents_success_does_not_hide_anothers_failure(self, client, past):
        await past.deploy()
        for n in range(6):
            await past.agent(f"line-{n}")
        await past.records(record(-2, outcome="failed"), agent="line-5")
        await past.records(record(-1))
        row = await the_row(client)
        assert (row.state, said(row)) == ("failing", "The last run failed on line-5.")
        assert (row.matching_agents, len(row.copies)) == (6, 4)
        assert len((await client.status(SCHEDULE)).schedules[0].copies) == 6

    async def test_it_names_what_is_missing_and_puts_the_worst_first(self, client, past):
        await past.agent("line-1", labels={"site": "office"})
        await past.deploy("a/fine")
        await past.deploy("b/paused")
        await past.deploy("c/labels", requirements={"site": "factory"})
        await past.deploy("d/value", cron="{{close-cron}}")
        await past.deploy("e/refused")
        await past.holds("line-1", schedule="e/refused", problem="This host does not allow true.")
        await client.pause("b/paused", ENV, 2 * HOUR)
        value, refused, labels, paused, fine = (await client.status()).schedules
        assert (value.state, value.next_tick) == ("blocked", None)
        assert "close-cron" in said(value)
        assert said(refused) == "On line-1: This host does not allow true."
        assert labels.state == "unplaced" and "site=factory" in said(labels)
        assert (paused.state, paused.next_tick) == ("paused", to_datetime(START + 3 * HOUR))
        assert (fine.state, fine.concerns) == ("ok", [])

    async def test_it_shows_who_has_which_version_during_an_outage(self, client, past):
        await past.deploy()
        await past.agent("line-1", connected=False)
        await past.holds("line-1")
        await past.deploy(args=("new",))
        row = await the_row(client)
        assert (row.version, row.copies[0].version) == ("0.1.1", "0.1.0")
        assert "0.1.1 has not reached line-1; 0.1.0 stays at work there." in said(row)

        await client.undeploy(SCHEDULE, ENV)
        assert "still runs on line-1" in said(await the_row(client))

    async def test_a_tick_is_overdue_only_on_an_agent_that_has_reported_all(self, client, past):
        await past.agent("line-1")
        await past.holds("line-1")
        await past.deploy(cron="{{when}}", variable_defaults={"when": "30 * * * *"})
        assert (await the_row(client)).state == "ok"  # deployed after that tick

        with past.earlier(DAY):
            await past.deploy(cron="30 * * * *")
        assert (
            said(await the_row(client))
            == "The tick at 2027-01-04T11:30:00Z has no run and no record."
        )
        await past.agent("line-1", backlog=3)
        assert (await the_row(client)).state == "ok"
        await past.agent("line-1", backlog=0)
        await past.running("line-1", "run-long", START - 30 * MINUTE)
        row = await the_row(client)
        assert (row.state, row.running) == ("running", ["run-long"])

    async def test_a_hosts_own_schedules_its_broken_files_and_its_skew_show(self, client, past):
        await past.agent("line-1", skew=-90_000)
        await past.agent("line-2", skew=300)
        await past.holds("line-1", own=Schedule(name=SCHEDULE, every=30_000))
        await past.holds("line-1", None, problem="b.yaml:3: Unknown key.", schedule="b.yaml")
        await past.records(record(0))
        report = await client.status()
        [row], [skewed, fine] = report.schedules, report.agents
        assert (row.source, row.state, row.trigger) == ("host", "ok", "Every 30 seconds")
        assert said(skewed).startswith("b.yaml:3: Unknown key. Its clock is 1m30s behind")
        assert fine.concerns == []

    async def test_schedules_that_are_only_applied_are_listed_and_others_are_not_found(
        self, client, past
    ):
        await past.deploy()
        await client.apply([Schedule(name="plant/idle", command="true")])
        listed = [(row.schedule, row.env, row.version) for row in await client.list_schedules()]
        assert listed == [(SCHEDULE, ENV, "0.1.0"), ("plant/idle", None, None)]
        assert "It is not deployed" in said((await client.status("plant/idle")).schedules[0])
        with pytest.raises(NotFoundError, match="Did you mean plant/idle"):
            await client.status("plant/idel")
