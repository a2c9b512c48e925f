import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from shiftbell.api.deploying import DeploymentSpec, VariableSpec
from shiftbell.documents import check_schedule, load, to_yaml
from shiftbell.documents.reading import MAX_FILE_BYTES, parse_sources
from shiftbell.errors import InvalidError
from shiftbell.schedule import Reaction, Schedule, Task

HEAD = "apiVersion: weik.io/v1\nkind: schedule\nmetadata: { name: job, project: p }\nspec:\n"
FULL = """\
  description: Closes the day
  labels: { team: finance }
  version: 1.10
  cron: "0 0 2 * * ?"
  timezone: Europe/Helsinki
  command: bash
  args: ["-c", "{{script}}"]
  stdin: hello
  env: { MODE: fast }
  workingDir: /srv
  user: batch
  variableDefaults: { script: /opt/close.sh }
  requirements: { site: factory }
  whenHubUnreachable: keepLeading
  startOffline: false
  timeout: 1h30m
  retries: 2
  retryDelays: [1s, 1m]
  overlap: queue
  catchUp: all
  catchUpWindow: 2d
  jitter: 5s
  dispatch: queue
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        file = tmp_path / "a.yaml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return load([file])

    return read


def only(documents):
    documents.check()
    [schedule] = documents.schedules
    return schedule


def test_every_key_reaches_the_schedule_and_is_written_back(read):
    schedule = only(read(HEAD + FULL))
    assert schedule == Schedule(
        name="p/job",
        description="Closes the day",
        labels={"team": "finance"},
        version="1.10",
        cron="0 0 2 * * ?",
        timezone="Europe/Helsinki",
        command="bash",
        args=("-c", "{{script}}"),
        stdin="hello",
        env={"MODE": "fast"},
        working_dir="/srv",
        user="batch",
        variable_defaults={"script": "/opt/close.sh"},
        requirements={"site": "factory"},
        when_hub_unreachable="keepLeading",
        start_offline=False,
        timeout=5_400_000,
        retries=2,
        retry_delays=(1000, 60_000),
        overlap="queue",
        catch_up="all",
        catch_up_window=172_800_000,
        jitter=5000,
        dispatch="queue",
    )
    assert only(read(to_yaml(schedule))) == schedule


def test_keys_that_are_left_out_have_the_schedules_defaults(read):
    assert only(read(HEAD + "  command: x\n")) == Schedule(name="p/job", command="x")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(read, encoding):
    saved = f"---\n{HEAD}{FULL}---\n".replace("\n", "\r\n").encode(encoding)
    assert only(read(saved)) == only(read(HEAD + FULL))


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("cron: */5 * * * *  # often", "cron", "*/5 * * * *"),
        ("cron: * * * * * ?", "cron", "* * * * * ?"),
        ("cron: @daily", "cron", "@daily"),
        ("cron: {{close-cron}}", "cron", "{{close-cron}}"),
        ("every: {{period}}", "cron", "@every {{period}}"),
        ("args: [0755, no, 22:30, 1.10, ~]", "args", ("0755", "no", "22:30", "1.10", "~")),
        ("stdin: |\n    cron: */5 - @daily", "stdin", "cron: */5 - @daily\n"),
        ("env: { EMPTY: , WORD: null }", "env", {"EMPTY": "", "WORD": "null"}),
        ("singleton: No", "singleton", False),
        ("overlap: Replace", "overlap", "replace"),
        ("args:", "args", ()),
        ("timeout: null", "timeout", None),
        ("retryDelays: 5s", "retry_delays", (5000,)),
        ("after: { schedule: x, outcome: failed }", "after", Reaction("p/x", ("failed",))),
        ("labels: &l { a: 1 }\n  env: { <<: *l, b: 2 }", "env", {"a": "1", "b": "2"}),
    ],
)
def test_values_mean_what_was_typed(read, line, field, value):
    assert getattr(only(read(f"{HEAD}  command: x\n  {line}\n")), field) == value


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("timout: 5s", "Did you mean timeout?"),
        ("timeout: 30", "a number and a unit"),
        ("timeout: 0s", "above zero"),
        ("retries: 1000", "from 0 to 100"),
        ("retries: twice", "a whole number"),
        ("overlap: skp", "Did you mean skip?"),
        ("singleton: maybe", "true or false"),
        ("args: -c true", "must be a list"),
        ("args: [echo a: b]", "spec.args[0] must be text"),
        ("args: [! grep]", "starts with !"),
        ("args: [*txt]", "Quote a value that starts with *"),
        ("args: [a, b", "is closed"),
        ("stdin: 'a", "quote is not closed"),
        ('stdin: "C:\\jobs"', "single quotes"),
        ("stdin:\u00a0a: b: c", "no-break spaces"),
        ("command: y", "given twice, first on line 5"),
        ("timezone: Europe/Helsinky", "Europe/Helsinki"),
        ("workingDir: ~/jobs", "whole path"),
        ("env: { A=b: c }", "NAME: value"),
        ("after: { schedule: job }", "cannot follow itself"),
        ("after: { schedule: x, outcome: [faild] }", "Did you mean failed?"),
        ("every: 5s\n  cron: '@daily'", "one trigger"),
        ("dispatch: queue\n  singleton: false", "singleton"),
        ("variableDefaults: { c: often }\n  cron: '{{c}}'", "value of c is not valid"),
    ],
)
def test_a_fault_is_reported_once_with_its_line_and_fix(read, line, message):
    documents = read(f"{HEAD}  command: x\n  {line}\n")
    [problem] = documents.problems
    assert (problem.line, documents.schedules) == (6, [])
    assert message in problem.message


def test_all_faults_are_reported_and_good_documents_still_load(read):
    documents = read(
        f"{HEAD}  comand: x\n  cron: 61 * * * *\n  jitter: [1]\n"  # lines 5 to 7
        "---\n\tbroken: yes\n"  # 9
        "---\nkind: shedule\n"  # 11
        f"---\n{HEAD}  command: x\n"  # 13
        f"---\n{HEAD}  command: y\n"  # 19
    )
    assert [problem.line for problem in documents.problems] == [5, 6, 7, 9, 11, 19]
    assert "already defined at" in documents.problems[-1].message
    assert documents.place_of(*documents.schedules).line == 13
    with pytest.raises(InvalidError, match=r"a\.yaml:5: .*\n.*a\.yaml:6: "):
        documents.check()


def test_what_is_valid_but_surprising_gets_a_note(read):
    documents = read(HEAD + "  command: echo hi\n  cron: 0 0 30 2 *\n  jvm: { heap: 1g }\n")
    assert only(documents).command == "echo hi"
    notes = {note.line: note.message for note in documents.notes}
    assert "args" in notes[5] and "never fires" in notes[6] and "no effect" in notes[7]


def test_variables_and_deployments_load_beside_schedules(read):
    def document(kind, metadata, spec):
        return f"---\napiVersion: weik.io/v1\nkind: {kind}\nmetadata: {metadata}\nspec: {spec}\n"

    documents = read(
        f"{HEAD}  command: x\n"
        + document("variable", "{ name: v, project: p }", "{ value: 010 }")
        + document("Variable", "{ name: v, project: p, environment: e }", "{ value: }")
        + document(
            "deployment",
            "{ name: job, project: p, environment: e }",
            "{ version: 1.0, state: stopped, variableOverrides: { v: 2 } }",
        )
    )
    assert documents.values_for(only(documents)) == {"v": "010"}
    assert documents.variables == [VariableSpec("p/v", "010"), VariableSpec("p/v", "", "e")]
    assert documents.deployments == [DeploymentSpec("p/job", "e", "1.0", "undeployed", {"v": "2"})]


def test_a_folder_gives_its_visible_yaml_files_once_each(tmp_path):
    for number, name in enumerate(["b.yml", "deep/a.YAML", ".a.yaml", ".git/c.yaml", "d.yaml~"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(HEAD.replace("job", f"job{number}") + "  command: x\n")
    documents = load([tmp_path, tmp_path / "b.yml", tmp_path / "absent.yaml"])
    assert [schedule.name for schedule in documents.schedules] == ["p/job0", "p/job1"]
    assert [problem.file.name for problem in documents.problems] == ["absent.yaml"]


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(99))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "", "holds no document"),
        (lambda: "a: caf\xe9".encode("latin-1") + b"\n", "Save it as UTF-8"),
        (lambda: HEAD + '  command: "a\\0b"', "NUL"),
        (lambda: "#" * (MAX_FILE_BYTES + 1), "limit of 16MiB"),
        (lambda: "[" * 33 + "]" * 33, "limit of 32 levels"),
        (lambda: "[" * 1_000_000, "limit of 32 levels"),
        (lambda: "[" + "a," * 1_000_000, "at most 20000"),
        (lambda: LAUGHS, "Aliases expand past"),
        (lambda: "a: &a [*a]", "no such anchor"),
        (lambda: HEAD + "  command: " + "x" * 300_000, "at most 256KiB"),
        (lambda: "---\nkind: x\n" * 100_000, "Stopped after 200"),
        (lambda: HEAD + "".join(f"  key{n}: x\n" for n in range(19_000)), "Stopped after 200"),
    ],
)
def test_input_past_a_limit_is_refused(read, make, message):
    assert message in read(make()).problems[-1].message


@pytest.mark.parametrize(
    "change",
    [
        {"name": "job"},
        {"name": "p/../job"},
        {"command": ""},
        {"task": Task("route", {})},
        {"every": 0},
        {"jitter": -1},
        {"timeout": 10**30},
        {"retry_delays": ()},
        {"args": ("\udc80",)},
        {"version": "1 2"},
    ],
    ids=ascii,
)
def test_a_schedule_from_a_client_is_held_to_the_same_rules(change):
    schedule = Schedule(name="p/job", command="x")
    check_schedule(schedule)
    with pytest.raises(InvalidError):
        check_schedule(structs.replace(schedule, **change))


TRICKY = st.lists(
    st.sampled_from([*" \n\t\r:-*@#'\"\\!~é\x85\u2028\ufeff😀", "null", "<<", "{{a}}", "---"])
).map("".join)


@given(TRICKY, TRICKY)
def test_any_text_survives_being_written_and_read(text, key):
    schedule = Schedule(name="p/job", command="x", args=(text,), stdin=text, labels={key: text})
    [source] = parse_sources(to_yaml(schedule).encode(), Path())
    assert source.data["spec"] == {
        "command": "x",
        "args": [text],
        "stdin": text,
        "labels": {key: text},
    }


def mutated(rng, text):
    pieces = [*":-[]{},&*!|>'\"#\n\t\0 ~?", "\n---\n", "<<: ", "&a ", "*a", "{{a}}", "9" * 30, ": "]
    for _ in range(rng.randint(1, 4)):
        start = rng.randrange(len(text))
        line_end = text.find("\n", start) % len(text)
        end = rng.choice([start, start + rng.randint(1, 12), line_end])
        text = text[:start] + rng.choice([*pieces, "", "[]", "{}"]) + text[end:]
    return text


def test_a_damaged_document_gives_problems_or_a_valid_schedule(read):
    rng = random.Random(1)
    for _ in range(600):
        documents = read(mutated(rng, HEAD + FULL))
        assert documents.problems or documents.schedules
        for schedule in documents.schedules:
            check_schedule(schedule)
