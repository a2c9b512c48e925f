import json

import pytest

from shiftbell.documents import load
from shiftbell.errors import ShiftbellError
from shiftbell.forms import integration
from shiftbell.triggers import describe
from shiftbell.variables import VariableError, resolve
from shiftbell_agent.schedule_files import ScheduleFiles
from shiftbell_agent.tasks import execute
from shiftbell_agent.tasks.launch import command_for

TIMER = """
- route:
    from:
      uri: timer:tick?period=60000
      steps:
        - to: "{{erp-url}}/api/invoices/pending"
        - to: direct:transform
"""
QUARTZ = """
- route:
    from:
      uri: quartz:payroll/nightly
      parameters:
        cron: "0 0 2 * * ?"
        trigger.timeZone: UTC
      steps:
        - to: direct:run-nightly-payroll
"""
INTEGRATION = """
apiVersion: weik.io/v1
kind: integration
metadata: { name: hello, project: sandbox }
"""


def route(*steps, start="timer:tick"):
    return json.dumps([{"route": {"from": {"uri": start, "steps": steps}}}], indent=1) + "\n"


def direct(name, step):
    return f"- from: {{ uri: 'direct:{name}', steps: [{step}] }}\n"


def test_weikios_routes_load_as_written_with_a_note_on_the_route_they_lack(write):
    documents = load([write("invoices.yaml", TIMER), write("payroll.camel.yaml", QUARTZ)])
    timer, quartz = documents.schedules
    assert (timer.name, timer.every, timer.delay) == ("default/invoices", 60_000, 1000)
    assert (quartz.name, quartz.cron, quartz.timezone) == ("default/payroll", "0 0 2 * * ?", "UTC")
    assert [note.line for note in documents.notes] == [6, 8]
    assert "direct:transform" in documents.notes[0].message


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("timer:t", {"every": 1000, "delay": 1000, "repeat_count": None}),
        ("timer://t?period=1h30m&delay=0&repeatCount=3", {"every": 5_400_000, "repeat_count": 3}),
        ("timer:t?period=0", {"repeat_count": 1}),
        ("quartz://g/t?cron=0+0/5+12-18+?+*+MON-FRI", {"cron": "0 0/5 12-18 ? * MON-FRI"}),
        ("quartz:t?cron=0+0+2+*+*+?&trigger.timeZone=Asia/Tokyo", {"timezone": "Asia/Tokyo"}),
        ("timer:t?period={{period}}", {"cron": "@every 5000ms"}),
        ("direct:only", {"cron": None, "every": None}),
    ],
)
def test_the_start_of_a_route_becomes_its_trigger(schedules_in, start, expected):
    [schedule] = schedules_in(route({"log": "hi"}, start=start))
    resolved = resolve(schedule, {"period": "5000"})
    assert {field: getattr(resolved, field) for field in expected} == expected


def test_a_timer_that_stops_says_so(schedules_in):
    [schedule] = schedules_in(route({"log": "hi"}, start="timer:t?repeatCount=3"))
    assert describe(schedule) == "Every second, for 3 runs after the agent starts"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (route({"log": "x"}, start="kafka:orders"), "start 'kafka' is not supported"),
        (route({"log": "x"}, start="timer:t?peroid=5"), "'peroid' is not supported. Did you mean"),
        (route({"log": "x"}, start="timer:t?period=soon"), "'soon' is not a duration"),
        (route({"log": "x"}, start="quartz:t?cron=0+2+*+*+*"), "six fields"),
        (route({"choice": {}}), "step 'choice' is not supported"),
        (route({"to": "file:out"}), "component 'file' is not supported"),
        (route({"to": "http://127.0.0.1/?authPassword=x"}), "'authPassword' is not supported"),
        (route({"to": "http://127.0.0.1/${body}"}), "not filled in here"),
        (route({"to": 'exec:ls?args="a'}), "never closed"),
        (route({"to": "exec:ls?outFile=x"}), "'outFile' is not supported"),
        (route({"log": "${date:now:yyyy}"}), "'${date:now:yyyy}' is not supported"),
        (route({"setBody": {"groovy": "1"}}), "'groovy' is not supported"),
        (route({"setHeader": {"name": "CamelExecCommandArgs", "constant": "x"}}), "CamelExec"),
        (route({"log": "x" * 100_000}), "at most 96KiB"),
        (route(), "needs a list of steps"),
        ("- beans: []", "'beans' is not supported"),
        ("- just text", "Each item is"),
        (direct("a", "log: x") * 2, "Two routes start from direct:a"),
        ("- from: { uri: 'timer:t', steps: [log: x] }\n" * 2, "Several routes go by 't'"),
        (INTEGRATION, "has no routes"),
        ("greeting: hello", "This is not a document"),
    ],
    ids=lambda value: value[-30:],
)
def test_what_lies_outside_the_subset_is_refused_by_name(problems_in, text, words):
    assert words in problems_in(text)


def test_every_bad_step_is_reported_on_its_own_line(problems_in):
    text = TIMER + "        - marshal: { json: {} }\n        - log: ok\n        - to: jms:queue\n"
    assert [line.split(":")[0] for line in problems_in(text).splitlines()] == ["7", "9"]


def test_an_integration_names_and_joins_the_routes_of_its_folder(write):
    file = write("hello/integration.yaml", INTEGRATION)
    write("hello/main.yaml", TIMER)
    write("hello/shared.yaml", direct("transform", "log: done"))
    documents = load([file.parent])
    [schedule] = documents.schedules
    assert (schedule.name, schedule.singleton, documents.notes) == ("sandbox/hello", False, [])
    assert file.parent in documents.depends_on

    write("hello/integration.yaml", INTEGRATION + "spec: { singleton: true, timeout: 1m }")
    write("hello/payroll.yaml", QUARTZ)
    assert [(s.name, s.singleton, s.timeout) for s in load([file.parent]).schedules] == [
        ("sandbox/hello-tick", True, 60_000),
        ("sandbox/hello-nightly", True, 60_000),
    ]


def test_routes_follow_an_edit_of_the_integration_beside_them(write):
    write("hello/about.yaml", INTEGRATION)
    files = ScheduleFiles([write("hello/main.yaml", QUARTZ)], {})
    files.read()
    assert files.is_current(files.stamps())

    write("hello/about.yaml", INTEGRATION + "spec: { timeout: 1m }")
    assert not files.is_current(files.stamps())
    files.read()
    assert [job.schedule.timeout for job in files.jobs] == [60_000]


def test_a_folder_of_routes_is_looked_through_once(write, monkeypatch):
    files = [write(f"jobs/{n}.yaml", TIMER) for n in range(20)]
    read = []
    monkeypatch.setattr(integration, "read_bytes", lambda file: read.append(file) or b"")
    assert len(load([files[0].parent]).schedules) == 20
    assert sorted(read) == sorted(files)


def test_the_parts_of_an_integration_are_not_parsed_again_for_each_other(write, monkeypatch):
    write("jobs/integration.yaml", INTEGRATION)
    files = [write(f"jobs/ルート{n}.yaml", TIMER.replace("tick", f"t{n}")) for n in range(20)]
    parsed, parse = [], integration.read_sources
    monkeypatch.setattr(integration, "read_sources", lambda f: parsed.append(f) or parse(f))
    assert len(load([files[0].parent]).schedules) == 20
    assert max(map(parsed.count, files)) <= 2


@pytest.mark.parametrize("text", ["", INTEGRATION + "spec: [", INTEGRATION + "spec: {a: b}"])
def test_a_half_written_integration_does_not_rename_its_routes(write, text):
    write("hello/integration.yaml", text)
    documents = load([write("hello/main.yaml", TIMER)])
    assert not documents.schedules
    assert "integration.yaml" in documents.problems[0].message


async def test_the_message_flows_through_http_and_direct_routes(output_of, server):
    server.answer("/api/invoices/pending", "two\ninvoices", headers={"X-Page": "7"})
    text = TIMER.replace("{{erp-url}}", "{{erp}}") + direct(
        "transform", "log: '${header.x-page} ${header.CamelHttpResponseCode} ${body}'"
    )
    assert await output_of(text, erp=server.url) == [
        "[transform] [line-3] 7 200 two",
        "[transform] [line-3] invoices",
    ]


async def test_the_http_method_is_chosen_as_camel_chooses_it(output_of, server):
    body = {"set-body": {"expression": {"constant": {"expression": "data"}}}}
    await output_of(
        route(
            {"to": f"{server.url}/no-body"},
            *(body, {"to": f"{server.url}/body"}),
            *(body, {"to": {"uri": f"{server.url}/query?a=1", "parameters": {"b": "{{b}}"}}}),
            {"setHeader": {"name": "CamelHttpMethod", "constant": "PUT"}},
            {"setHeader": {"name": "X-Line", "simple": "was ${header.CamelHttpResponseCode}"}},
            *(body, {"to": f"{server.url}/header"}),
            {"setHeader": {"name": "CamelHttpPath", "constant": "/7"}},
            *(body, {"to": f"{server.url}/option?httpMethod=patch"}),
        ),
        b="x&y=z",
    )
    assert [(each.method, each.target, each.body) for each in server.received] == [
        ("GET", "/no-body", b""),
        ("POST", "/body", b"data"),
        ("GET", "/query?a=1&b=x%26y%3Dz", b""),
        ("PUT", "/header", b"data"),
        ("PATCH", "/option/7", b"data"),
    ]
    assert server.received[3].headers["X-Line"] == "was 200"
    assert not [name for name in server.received[4].headers if name.startswith("Camel")]


@pytest.mark.parametrize("status", [302, 503])
async def test_an_http_failure_ends_the_route_unless_it_is_expected(output_of, server, status):
    server.answer("/", "try later", status, {"Location": "/elsewhere"})
    with pytest.raises(ShiftbellError, match=rf"\[tick\].* GET \S+/ answered {status} .*try later"):
        await output_of(route({"to": f"{server.url}/?key=hidden"}, {"log": "unreached"}))
    lenient = route({"to": f"{server.url}/?throwExceptionOnFailure=false"}, {"to": "log:erp"})
    assert await output_of(lenient) == ["[tick] [line-3] erp: Exchange[Body: try later]"]


async def test_exec_takes_the_body_as_input_and_gives_its_output(output_of, tmp_path):
    lines = await output_of(
        route(
            {"setBody": {"constant": "quiet"}},
            {"to": "exec:tr?args=a-z A-Z"},
            {"log": "${body}"},
            {"to": {"uri": "exec:printf", "parameters": {"args": '<%s> "a b" ""c d"" {{v}}'}}},
            {"log": "${body}"},
            {"to": f'exec:sh?args=-c "pwd -P; exit 3"&workingDir={tmp_path}'},
            {"log": "${header.CamelExecExitValue} ${body}"},
        ),
        v="one; two",
    )
    assert [line.removeprefix("[tick] [line-3] ") for line in lines] == [
        "QUIET",
        '<a b><"c d"><one; two>',
        f"3 {tmp_path.resolve()}",
    ]


@pytest.mark.parametrize(
    ("uri", "words"),
    [
        ("exec:false?exitValues=0", "exec:false exited with 1"),
        ("exec:sleep?args=600&timeout=50", "ran longer than 50 ms"),
        ("exec:no-such-program", "could not start"),
        ("exec:yes", "printed more than"),
        ("direct:missing", "No route starts from direct:missing"),
        ("{{uri}}", "is not an http:// or https:// address"),
    ],
)
async def test_a_step_that_fails_says_why(output_of, monkeypatch, uri, words):
    monkeypatch.setattr(execute, "MAX_BODY_BYTES", 1000)
    with pytest.raises(ShiftbellError, match=words):
        await output_of(route({"to": uri}), uri="exec:true")


async def test_a_route_that_calls_itself_is_stopped(output_of):
    with pytest.raises(ShiftbellError, match="nest more than 64 deep"):
        await output_of(direct("loop", "to: 'direct:loop'"))


async def test_an_endpoint_picks_the_route_to_run(output_of, monkeypatch):
    text = TIMER.replace('"{{erp-url}}/api/invoices/pending"', "log:timer") + direct(
        "transform", "log: direct"
    )
    monkeypatch.setenv("SHIFTBELL_ENDPOINT", "direct:transform")
    assert await output_of(text) == ["[transform] [line-3] direct"]
    monkeypatch.setenv("SHIFTBELL_ENDPOINT", "direct:schedule")
    assert len(await output_of(text)) == 2


async def test_a_value_is_never_an_expression_or_shell_code(output_of):
    assert await output_of(route({"log": "{{v}}"}), v="${body}") == ["[tick] [line-3] ${body}"]
    with pytest.raises(VariableError, match="shell"):
        await output_of(route({"to": 'exec:sh?args=-c "echo {{v}}"'}), v="a; b")


def test_secrets_stay_out_of_the_command_line(schedules_in):
    [schedule] = schedules_in(route({"log": "{{token}}"}))
    arguments, variables = command_for(resolve(schedule, {"token": "s3cret"}).task)
    assert "s3cret" not in " ".join(arguments)
    assert "s3cret" in " ".join(variables.values())
