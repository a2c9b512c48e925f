"""Weik.io's two pages on schedules, command by command, with a real hub and two real agents."""

import shlex
import signal

from tests.support.waiting import eventually

CLEANUP = """\
apiVersion: weik.io/v1
kind: schedule
metadata: { name: nightly-cleanup, project: finance }
spec:
  cron: "CRON"
  command: bash
  args: ["-c", "SCRIPT"]
  requirements: { site: factory }
"""
HELLO = """\
apiVersion: weik.io/v1
kind: integration
metadata: { name: hello, project: sandbox }
"""
HELLO_ROUTES = """\
- route:
    id: hello
    from:
      START
      steps:
        - to: direct:greet
- route:
    id: greet
    from:
      uri: direct:greet
      steps:
        - log: "{{greeting}} with {{api-key}}"
"""


def terminal(site):
    async def run(command, **options):
        return await site.run(*shlex.split(command), **options)

    return run


async def connected(site, count):
    async def enough():
        return sum(agent.connected for agent in await site.client.list_agents()) == count

    await eventually(enough)


async def test_a_schedule_that_runs_a_command(site, tmp_path):
    await site.start_hub()
    weikio, client = terminal(site), site.client
    await site.start_agent("office", env="production")
    factory = await site.start_agent("line-3", "--label", "site=factory", env="production")
    name, at = "finance/nightly-cleanup", "--env production"

    async def records():
        events = client.events("production", "schedule", name, with_body=True)
        return [event.body async for event in events]

    await weikio("init nightly-cleanup --kind schedule")
    assert "0 0 2 * * ?" in (tmp_path / "nightly-cleanup.yaml").read_text()
    script, document = tmp_path / "cleanup.sh", tmp_path / "finance/schedules/nightly-cleanup.yaml"
    script.write_text("#!/bin/sh\necho swept\necho disk is full >&2\nexit 3\n")
    script.chmod(0o755)
    document.parent.mkdir(parents=True)
    text = CLEANUP.replace("SCRIPT", str(script))
    # Far off, so that no tick falls in the test at whatever hour it runs.
    document.write_text(text.replace("CRON", "0 0 2 * * ? 2099"))
    applied = await weikio("apply -f ./finance/schedules/nightly-cleanup.yaml")
    assert applied.out == f"Stored {name} 0.1.0.\n"
    await connected(site, 2)
    deployed = await weikio(f"deploy {name} {at}")
    assert (deployed.out, deployed.err) == (f"Deployed {name} 0.1.0 to production.\n", "")

    invoked = await weikio(f"invoke {name} {at} --endpoint direct:schedule", code=3)
    assert invoked.out == "swept\n"
    assert invoked.err.endswith("disk is full\nThe command exited with 3: disk is full\n")

    listing = f"events list {at} --family schedule --integration {name} --since 24h --with-body"
    [event] = (await weikio(f"{listing} --json")).rows
    run = event["body"]
    assert (run["agent"], run["exit_code"], run["failed"]) == ("line-3", 3, True)
    lines = (await weikio(f"logs {name} {at} --since 24h")).out.splitlines()
    assert len(lines) == 3 and all(run["run_id"] in line for line in lines)
    assert lines[-1].endswith("The command exited with 3: disk is full")
    [metrics] = (await weikio(f"metrics {name} {at} --json")).rows
    assert (metrics["runs"], metrics["failures"]) == (1, 1)
    assert "failing" in (await weikio(f"status {name} {at}", code=None)).out

    for move, lag in (("skip", 0), ("rewind", 1)):
        await weikio(f"reader {move} billing --schedule {name} {at}")
        assert [reader.lag for reader in await client.list_readers()] == [lag]
    await weikio("env set production --runs-bytes 64MiB")

    document.write_text(text.replace("CRON", "{{close-cron}}"))
    differs = await weikio("diff -f finance --exit-code", code=1)
    assert "+  cron:" in differs.out and "{{close-cron}}" in differs.out
    redeployed = await weikio(f"apply -f finance {at}")
    assert "no value for close-cron" in redeployed.err
    await weikio(f"variable set finance/close-cron '0/30 * * * * ?' {at}")
    [status] = (await client.status(name, "production")).schedules
    assert status.trigger == "Every 30 seconds (0/30 * * * * ?, from close-cron)"

    # Records of the time without a hub are kept, and come oldest first.
    await weikio(f"variable set finance/close-cron '* * * * * ?' {at}")
    await factory.printed("swept", 3)
    assert await site.hub.stop() == 0
    offline_runs = factory.output.count("swept") + 2
    await factory.printed("swept", offline_runs)
    await site.restart_hub()

    async def all_arrived():
        ran = [record for record in await records() if record["outcome"] == "failed"]
        return ran if len(ran) >= offline_runs else None

    ticks = [record["scheduled_at"] for record in (await eventually(all_arrived))[1:]]
    assert ticks == sorted(set(ticks))
    assert "back to 0.1.0 in production" in (await weikio(f"rollback {name} {at}")).out


async def test_a_route_on_a_cron_runs_on_the_leader_until_the_standby_takes_over(site, tmp_path):
    await site.start_hub()
    weikio, client = terminal(site), site.client
    agents = {name: await site.start_agent(name) for name in ("dev", "dev2")}
    hello = tmp_path / "hello"
    hello.mkdir()

    def write(start, spec=""):
        (hello / "integration.yaml").write_text(HELLO + spec)
        (hello / "hello.camel.yaml").write_text(HELLO_ROUTES.replace("START", start))

    async def who_logged(text):
        return {line.agent async for line in client.logs("sandbox/hello", query=text)}

    async def both_logged():
        return await who_logged("hello with") == {"dev", "dev2"}

    write("uri: timer:tick?period=2000")
    await client.set_variable("sandbox/greeting", "hello", "devtest")
    await weikio("secret set sandbox/api-key --env devtest", stdin="hunter2-key\n")
    following = site.start("run", "./hello", "--env", "devtest")
    await following.printed("hello with")
    following.signal(signal.SIGINT)
    assert await following.exited() == 0
    await eventually(both_logged)
    assert "0.1.0" in (await weikio("status sandbox/hello", code=None)).out
    logged = (await weikio("logs sandbox/hello --since 1h")).out
    assert "hello with" in logged and "hunter2" not in logged

    quartz = 'uri: quartz:sandbox/hello\n      parameters: { cron: "{{hello-cron}}" }'
    write(quartz, "spec: { singleton: true }\n")
    await weikio("variable set sandbox/hello-cron '0/2 * * * * ?' --env devtest")
    await weikio("variable set sandbox/hello-cron '0 0 2 * * ?' --env production")
    assert "Deployed sandbox/hello 0.1.1 to devtest." in (await weikio("run ./hello --no-logs")).out

    async def armed():
        rows = (await weikio("get fleet --env devtest --json")).rows
        settled = all(row["failover_armed"] and row["version"] == "0.1.1" for row in rows)
        return settled and {row["role"]: row["agent"] for row in rows}

    async def is_armed():
        return all(copy.failover_armed for copy in await client.fleet("devtest"))

    await eventually(is_armed)
    roles = await eventually(armed)
    assert roles.keys() == {"leader", "standby"}
    await client.set_variable("sandbox/greeting", "hello again", "devtest")
    await eventually(lambda: who_logged("hello again"))
    lines = await weikio("logs sandbox/hello --since 1h --query 'hello again' --json")
    assert {line["agent"] for line in lines.rows} == {roles["leader"]}
    assert all("greet" in line["line"] for line in lines.rows)
    assert await client.fleet("production") == []

    agents[roles["leader"]].kill()

    async def standby_logged():
        return roles["standby"] in await who_logged("hello again")

    await eventually(standby_logged)
    events = client.events("devtest", "schedule", "sandbox/hello", with_body=True)
    runs = [event.body async for event in events if event.outcome == "succeeded"]
    ticks = [run["scheduled_at"] for run in runs if run["version"] == "0.1.1"]
    assert len(ticks) == len(set(ticks))
