"""Each form through the installed program, against real servers."""

import asyncio
import re
import signal
import ssl
from pathlib import Path

import aiohttp
import pytest

from tests.support.certificates import write_certificate
from tests.support.waiting import PATIENCE, eventually

EXAMPLES = Path(__file__).parents[2] / "examples"
PATIENT = aiohttp.ClientTimeout(PATIENCE)

HELLO = """
- route:
    id: hello
    from:
      uri: quartz:hello
      parameters: { cron: "{{hello-cron}}" }
      steps:
        - log: hello again
- route:
    from:
      uri: direct:whoami
      steps:
        - to: exec:sh?args=-c "echo ${SHIFTBELL_TASK:-no task}"
        - log: "${body}"
"""


@pytest.mark.parametrize("kind", ["function", "route", "pipeline"])
async def test_what_init_writes_runs_as_it_is(shiftbell, kind):
    await shiftbell("init", "3rd-shift", "--kind", kind, "--project", "plant")
    result = await shiftbell("run", ".", "--once")
    assert "Hello from 3rd-shift" in result.out
    assert "plant/3rd-shift" in result.out


async def test_the_examples_run(shiftbell):
    for form, words in [
        ("function", "localhost is"),
        ("route", "Line 3 is up"),
        ("pipeline", '{"shift":"early","parts":800}'),
    ]:
        quiet = {"PYTHONDONTWRITEBYTECODE": "1"}
        assert words in (await shiftbell("run", EXAMPLES / form, "--once", env=quiet)).out


async def test_an_exception_is_a_functions_last_line(shiftbell, write):
    write(
        "app/schedules.py",
        """
        from shiftbell import schedule

        @schedule(interval="hourly")
        def check():
            raise OSError("the disk is full")
        """,
    )
    result = await shiftbell("run", write("settings.yaml", "apps: [app]"), "--once", code=1)
    assert "Traceback" in result.out
    assert result.out.endswith("The command exited with 1: OSError: the disk is full\n")


async def test_a_pipeline_with_no_schedule_runs_once(shiftbell, write, server, postgres_url):
    file = write(
        "prices.yaml",
        """
        input:
          type: database
          driver: postgres
          connectionStringRef: ${DATABASE_URL}
          query: SELECT 19.90 AS price
        output:
          type: httpRequest
          endpoint: ${ERP}/prices
        """,
    )
    env = {"DATABASE_URL": postgres_url, "ERP": server.url}
    await shiftbell("run", file, env=env)
    assert server.received[0].body == b'[{"price":19.90}]'

    server.answer("/prices", "closed for stocktaking", 503)
    result = await shiftbell("run", file, env=env, code=1)
    assert result.out.endswith("answered 503 Service Unavailable: closed for stocktaking\n")


async def test_https_needs_a_certificate_that_the_host_trusts(shiftbell, write, serve, tmp_path):
    certificate, key = write_certificate(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    server = await serve(tls)
    server.answer("/", '{"id": 7}')
    write("jobs/poll.yaml", f"input: {{ type: httpPolling, endpoint: '{server.url}' }}")
    write(
        "jobs/call.yaml", f"- from: {{ uri: 'direct:a', steps: [to: '{server.url}', to: log:a] }}"
    )

    refused = await shiftbell("run", "jobs", code=1)
    assert len(re.findall(r"exited with 1: .*not trusted: self.signed", refused.out)) == 2
    assert not server.received

    trusted = await shiftbell("run", "jobs", env={"SSL_CERT_FILE": str(certificate)})
    assert '{"id":7}' in trusted.out
    assert 'Body: {"id": 7}' in trusted.out


async def test_a_scheduled_pipeline_skips_overlaps_and_finishes_its_run(site, write, server):
    server.answer("/", '[{"id": 7}]', after=(answered := asyncio.Event()))
    file = write(
        "poll.yaml",
        f"""
        input:
          type: httpPolling
          schedule: "@every 1s"
          endpoint: {server.url}
          timeoutMs: 600000
        """,
    )
    service = site.start("run", file, "--state-dir", "state")
    await eventually(lambda: server.received)
    await service.printed("kipped")
    assert len(server.received) == 1
    service.signal(signal.SIGTERM)
    await service.printed("Stopping")
    answered.set()
    assert await service.exited() == 0
    assert '{"id":7}' in service.output


async def test_a_route_from_the_hub_obeys_the_hosts_veto(site, shiftbell, write):
    write(
        "hello/integration.yaml",
        """
        apiVersion: weik.io/v1
        kind: integration
        metadata: { name: hello, project: sandbox }
        spec: { singleton: true }
        """,
    )
    write("hello/routes.yaml", HELLO)
    write("other.yaml", "- from: { uri: 'direct:a', steps: [to: 'exec:id'] }")
    await site.start_hub()
    allowed = ["--allow-command", "shiftbell:route", "--allow-command", "sh"]
    agent = await site.start_agent("dev", *allowed)
    env = ["--env", "devtest"]
    await shiftbell("variable", "set", "sandbox/hello-cron", "0 0 0 1 1 ? 2099", *env)
    await shiftbell("run", "./hello", "--no-logs", *env)
    await shiftbell("run", "other.yaml", "--no-logs", *env)
    await agent.printed("does not allow the command id")

    invoked = await shiftbell("invoke", "sandbox/hello", "--endpoint", "direct:whoami", *env)
    assert "[whoami] [dev] no task" in invoked.out
    await shiftbell("variable", "set", "sandbox/hello-cron", "* * * * * ?", *env)
    await agent.printed("[hello] [dev] hello again")


async def test_a_worker_runs_a_queued_function(site, shiftbell, write):
    write(
        "app/schedules.py",
        """
        from shiftbell import schedule

        @schedule(cron="* * * * * ?")
        def work():
            print("taken from the queue")
        """,
    )
    settings = write("settings.yaml", "{ apps: [app], defaults: { dispatch: queue } }")
    await site.start_hub()
    worker = await site.start_agent("worker")
    await shiftbell("run", settings, "--env", "devtest", "--no-logs")
    await worker.printed("taken from the queue")


async def test_a_webhook_keeps_the_program_up_and_stores_what_it_is_sent(site, shiftbell, write):
    file = write("hook.yaml", "input: { type: webhook, path: /a, listenAddress: '127.0.0.1:0' }")
    service = site.start("run", file, "--state-dir", "state")
    url = await eventually(lambda: re.search(r"Listening on (\S+/a)\n", service.output))
    async with aiohttp.request("POST", url[1], json={"parts": 12}, timeout=PATIENT) as answer:
        assert answer.status == 200
    service.kill()
    assert '{"parts":12}' in (await shiftbell("logs", "default/hook", "--state-dir", "state")).out


async def test_a_pipelines_text_arrives_under_a_locale_that_cannot_spell_it(shiftbell, write):
    source = "{type: database, connectionString: ':memory:', query: SELECT 'Łódź' AS site}"
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = await shiftbell("run", write("sites.yaml", f"input: {source}"), env=plain)
    assert '{"site":"Łódź"}' in result.out
