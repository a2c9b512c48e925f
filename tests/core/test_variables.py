import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftbell.schedule import Schedule, Task, Webhook
from shiftbell.variables import VariableError, escape, names_in, resolve


def running(command, *args, **fields):
    return Schedule(name="p/s", command=command, args=args, **fields)


def test_values_reach_every_part_and_win_over_defaults():
    schedule = running(
        "{{a}}",
        "--to={{b}}",
        env={"B": "{{b}}"},
        task=Task("route", {"steps": [{"to": "{{c}}", "tries": 3}]}),
        webhook=Webhook("127.0.0.1:1", "/", signature_secret="{{d}}"),
        variable_defaults={"a": "default", "b": "default"},
    )
    resolved = resolve(schedule, {"b": "two words; x", "c": "{{d}}", "d": "D"})
    assert names_in(schedule) == {"a", "b", "c", "d"}
    assert (resolved.command, resolved.args) == ("default", ("--to=two words; x",))
    assert resolved.env == {"B": "two words; x"}
    assert resolved.task.spec == {"steps": [{"to": "{{d}}", "tries": 3}]}
    assert resolved.webhook.signature_secret == "D"


def test_other_templates_pass_untouched_and_the_escape_covers_the_rest():
    schedule = running("docker", "{{.Names}} {{ jinja }} {{json .}}", "{{!end}} {{!!end}}")
    assert names_in(schedule) == set()
    assert resolve(schedule, {}).args == (schedule.args[0], "{{end}} {{!end}}")


@given(st.lists(st.sampled_from(["{{", "}}", "{", "}", "!", "a", " ", "."])).map("".join))
def test_escaped_text_resolves_to_itself(text):
    assert resolve(running("echo", escape(text)), {}).args == (text,)


def test_all_missing_values_are_named():
    with pytest.raises(VariableError, match="no value for a and b") as refusal:
        resolve(running("echo", "{{a}}", "{{b}}", "{{c}}"), {"c": ""})
    assert refusal.value.missing == ("a", "b")


@pytest.mark.parametrize(
    "schedule",
    [
        running("sh", "-c", "echo {{v}}"),
        running("/bin/bash", "-o", "pipefail", "-ec", "--", "echo '{{v}}'"),
        running("sudo", "-u", "x", "bash", "-lc", "echo {{v}}"),
        running("{{shell}}", "-c", "echo {{v}}"),
        running("su", "x", "-c", "echo {{v}}"),
        running("ssh", "host", "echo", "{{v}}"),
        running("sh", stdin="echo {{v}}"),
        running("", task=Task("route", {"steps": [{"exec": "sh", "args": ["-c", "{{v}}"]}]})),
    ],
)
@pytest.mark.parametrize("value", ["a;b", "$(b)", "a b", "a\n", "*"])
def test_a_value_never_becomes_shell_code(schedule, value):
    with pytest.raises(VariableError, match="`env`") as refusal:
        resolve(schedule, {"v": value, "shell": "dash"})
    assert "a;b" not in str(refusal.value)  # it may be a secret
    assert names_in(resolve(schedule, {"v": "/plain/path-1.txt", "shell": "dash"})) == set()


@pytest.mark.parametrize("args", [("-c", 'echo "$1"', "sh", "{{v}}"), ("job.sh", "-c", "{{v}}")])
def test_an_argument_of_a_script_may_hold_anything(args):
    assert resolve(running("sh", *args), {"v": "a; b"}).args[-1] == "a; b"


@pytest.mark.parametrize(
    ("schedule", "value", "message"),
    [
        (running("x", cron="{{v}}"), "61 * * * *", "value of v is not valid. The minute"),
        (running("x", cron="@daily", timezone="{{v}}"), "Mars", "not a time zone"),
        (running("x", "{{v}}"), "a\0", "NUL"),
        (running("x", "{{v}}"), "é" * 40_000, "over the limit"),
        (running("x", "{{v}}" * 20), "a" * 60_000, "add up to over"),
    ],
    ids=["cron", "zone", "nul", "large", "many"],
)
def test_a_value_that_cannot_work_is_refused(schedule, value, message):
    with pytest.raises(VariableError, match=message):
        resolve(schedule, {"v": value})
