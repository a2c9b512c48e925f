"""Each way of writing a schedule: loaded in number, and run on many records."""

import json
import os
from pathlib import Path

import aiohttp

from benching import cpu_seconds
from everything.servers import web_server
from tests.support.ports import reserved_port

INTEGRATION = "apiVersion: shiftbell/v1\nkind: integration\nmetadata: { name: all, project: r }\n"
ENVELOPE = '<Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/"><Body>{}</Body></Envelope>'


async def every_form(stage):
    for form in (_functions, _routes, _pipelines, _webhook, _reactions, _crontab):
        await form(stage)


def _crons(stage):
    """A number and a cron for each schedule."""
    source = stage.random
    return enumerate(
        f"{source.randrange(60)} {source.randrange(24)} * * *" for _ in range(stage.size.schedules)
    )


def _rows(stage, count):
    return [{"id": n, "weight": stage.random.random()} for n in range(count)]


async def _functions(stage):
    functions = [f'@schedule(cron="{cron}")\ndef job_{n}(): pass\n' for n, cron in _crons(stage)]
    for folder, chosen in (("functions", functions), ("function", functions[:1])):
        stage.write(f"{folder}/settings.yaml", "apps: [app]\n")
        module = ["from shiftbell import schedule\n", *chosen]
        stage.write(f"{folder}/app/schedules.py", "".join(module))
    await stage.command("validate functions/")
    await stage.command("run function/ --once")


async def _routes(stage):
    def route(name, start, steps):
        return json.dumps([{"route": {"id": name, "from": {"uri": start, "steps": steps}}}])

    stage.write("routes/integration.yaml", INTEGRATION)
    stage.write("routes/report.yaml", route("report", "direct:report", [{"log": "${body}"}]))
    for n, _ in _crons(stage):
        start = f"timer:t{n}?period={stage.random.randrange(1, 60)}000"
        stage.write(f"routes/{n}.yaml", route(f"r{n}", start, [{"to": "direct:report"}]))
    await stage.command("validate routes/")
    steps = [{"log": f"Step {n}"} for n, _ in _crons(stage)]
    stage.write("route.yaml", route("long", "timer:long", steps))
    await stage.command("run route.yaml --once")


async def _pipelines(stage):
    for n, cron in _crons(stage):
        source = {"type": "httpPolling", "schedule": cron, "endpoint": "http://127.0.0.1/"}
        stage.write(f"pipelines/p{n}.yaml", json.dumps({"input": source}))
    await stage.command("validate pipelines/")

    count = stage.size.records
    rows = _rows(stage, count)
    items = "".join("<Item><id>{id}</id><weight>{weight}</weight></Item>".format(**r) for r in rows)
    bodies = {"/json": json.dumps(rows), "/soap": ENVELOPE.format(f"<Items>{items}</Items>")}
    query = (
        f"WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < {count}) "
        "SELECT id, random() AS weight FROM n"
    )
    async with web_server(bodies) as url:
        polling = {"type": "httpPolling", "endpoint": f"{url}json"}
        soap = {"type": "soapPolling", "endpoint": f"{url}soap", "operation": "List"}
        database = {"type": "database", "query": query}
        pipelines = {
            "http": {"input": polling},
            "soap": {"input": soap | {"dataField": "Envelope.Body.Items.Item"}},
            "sqlite": {"input": database | {"driver": "sqlite", "connectionString": ":memory:"}},
            "postgres-to-http": {
                "input": database | {"connectionString": f"{stage.postgres}/postgres"},
                "output": {"type": "httpRequest", "endpoint": url, "batchSize": 500},
            },
        }
        for name, pipeline in pipelines.items():
            stage.write(f"{name}.yaml", json.dumps(pipeline))
            await stage.command(f"run {name}.yaml")


def _cpu_with_children(service):
    fields = Path(f"/proc/{service.process.pid}/stat").read_text().rpartition(")")[2].split()
    return cpu_seconds(service) + sum(map(int, fields[13:15])) / os.sysconf("SC_CLK_TCK")


async def _webhook(stage):
    address = f"127.0.0.1:{reserved_port()}"
    source = {"type": "webhook", "path": "/rows", "listenAddress": address}
    stage.write("webhook.yaml", json.dumps({"input": source}))
    agent = stage.start("run", "webhook.yaml")
    await agent.printed(address)
    rows = _rows(stage, stage.size.records // 10)
    before = _cpu_with_children(agent)
    async with aiohttp.request("POST", f"http://{address}/rows", json=rows, raise_for_status=True):
        stage.note("a webhook's request", _cpu_with_children(agent) - before)
    await agent.stop()


async def _reactions(stage):
    """One chain, which is the most work for the search for cycles."""
    await stage.open_hub()
    triggers = ['cron: "0 0 0 1 1 ? 2099"']
    triggers += [f"after: {{ schedule: chain/step-{n} }}" for n, _ in _crons(stage)]
    stage.write(
        "reactions.yaml",
        "---\n".join(
            f"apiVersion: shiftbell/v1\nkind: schedule\nmetadata: {{ name: step-{n}, "
            f"project: chain }}\nspec:\n  command: cat\n  dispatch: queue\n  {trigger}\n"
            for n, trigger in enumerate(triggers)
        ),
    )
    await stage.client.create_environment("reactions")
    await stage.command("apply -f reactions.yaml", "--env reactions")


async def _crontab(stage):
    lines = [f"# Job {n}\n{cron} echo {stage.random.random()}\n" for n, cron in _crons(stage)]
    stage.write("crontab", "PATH=/usr/bin:/bin\n" + "".join(lines))
    await stage.command("import crontab", "crontab")
