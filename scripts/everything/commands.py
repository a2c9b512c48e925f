"""Every command. The name holds what sets a case apart, and the rest of its line comes second."""

import json
from functools import partial
from itertools import chain

from bench_queries import BUSY, ENV
from benching import fill_outbox, past_runs
from everything.servers import as_webhook, web_server
from everything.stage import QUICK, SLOW
from tests.support.postgres import new_database


def _write_documents(stage):
    """The same schedules in one file, and in a file each."""
    source = stage.random
    documents = [
        f"apiVersion: shiftbell/v1\nkind: schedule\nmetadata: {{ name: job-{n}, project: typed }}\n"
        f'spec:\n  cron: "{source.randrange(60)} {source.randrange(24)} * * *"\n'
        f"  command: echo\n  args: {json.dumps([str(source.random())])}\n"
        for n in range(stage.size.schedules)
    ]
    stage.write("jobs.yaml", "---\n".join(documents))
    for n, document in enumerate(documents):
        stage.write(f"jobs/{n}.yaml", document)


async def on_one_host(stage):
    command, size = partial(stage.command, env={"SHIFTBELL_HUB": ""}), stage.size
    _write_documents(stage)
    await command("--help")
    await command("init", "fresh")
    await command("schema")
    await command("completion", "bash")
    await command("validate jobs.yaml")
    await command("validate jobs/")
    await command("next -n", f"{size.schedules // 2} '0 2 * * *'")
    await command("next jobs.yaml")
    await command("run jobs.yaml --dry-run")
    await command("run jobs.yaml --once")
    await command("run jobs.yaml", until="Loaded")
    await command("dev jobs.yaml", "--listen 127.0.0.1:0 --state-dir dev", until="typed/job-")

    names = [f"typed/job-{n}" for n in range(size.schedules)]
    runs = past_runs(size.records, stage.random.random(), names)
    await fill_outbox(stage.folder / "edge", chain.from_iterable(runs))
    await command("agent --schedules jobs/", "--state-dir edge", until="Loaded")
    await command("status --state-dir", "edge", codes=(0, 1))
    await command("why --state-dir", "edge typed/job-0 --at 5m")
    await command("logs --state-dir", "edge typed/job-0")
    await command("events list --state-dir", "edge")
    await command("doctor", "--state-dir edge", codes=(0, 1))

    (stage.folder / "root/etc/jobs").mkdir(parents=True)
    await command("install agent", "--root root --schedules /etc/jobs")
    await command("install hub", "--root root")
    await command("uninstall", "--root root")


async def on_a_fleet(stage):
    await stage.open_hub()
    _write_documents(stage)
    await stage.command("login", f"{stage.url} --env {ENV}")
    await _seeing(stage.command)
    await _changing(stage)
    await _administering(stage)


async def _seeing(command):
    await command("status", codes=(0, 1))
    await command("status --all", codes=(0, 1))
    await command("why", f"{BUSY} --at 1h")
    await command("logs --run", "long-run")
    await command("logs --query", f"nowhere {BUSY}")
    await command("events list --since 24h")
    await command("metrics")
    for listing in ("agents", "fleet", "queue", "schedules"):
        await command(f"get {listing}")
    reader = f"typed --schedule {BUSY}"
    await command("reader read", reader)
    await command("reader rewind", f"{reader} --since 8d")
    await command("reader list")
    await command("reader skip", reader)
    await command("reader remove", reader)


async def _changing(stage):
    command = stage.command
    await command("diff", "-f jobs.yaml")
    await command("apply", "-f jobs.yaml")
    await command("run jobs.yaml --no-logs", "--env devtest")
    for verb in ("deploy", "pause", "resume", "undeploy"):
        await command(verb, "typed/job-0")
    await stage.client.apply(stage.live_schedules("typed"), deploy_to=ENV)
    await command("rollback", QUICK)
    await command("invoke", QUICK)
    await command("cancel", (await stage.client.invoke(SLOW, ENV)).run_id)
    await command("promote", f"{QUICK} --agent {await stage.follower()}")
    await command("variable set", "plant/a-variable 7")
    await command("secret set", "plant/a-secret", stdin=f"{stage.random.random()}")
    for kind in ("variable", "secret"):
        await command(f"{kind} list")
        await command(f"{kind} unset", f"plant/a-{kind}")


async def _administering(stage):
    command = stage.command
    await command("env create", "typed")
    await command("env set", "typed --runs-bytes 1GiB")
    await command("env list")
    await command("token create", "--role viewer --name typed")
    await command("token list")
    await command("token revoke", "typed")
    async with web_server() as receiver:
        await command("alert add", f"typed --url {as_webhook(receiver)} --env typed")
        await command("alert list")
        await command("alert test", "typed")
        await command("alert remove", "typed")
    await command("alert grace", "host-0 1h")
    await command("forget", "host-4")


async def on_a_stopped_hub(stage):
    await stage.open_hub()
    for service in (*stage.agents, stage.hub):
        await service.stop()
    command, database = stage.command, await new_database(stage.postgres)
    await command("hub --listen", "127.0.0.1:0 --state-dir hub", until="is listening")
    await command("hub reset-admin", "--state-dir hub")
    await command("hub backup", "backup --state-dir hub")
    await command("hub restore", "backup --state-dir restored")
    await command("hub move", f"--state-dir restored --database {database}")
