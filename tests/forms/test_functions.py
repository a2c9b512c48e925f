import ast
import os
import subprocess
import sys
import venv
from importlib import resources

import pytest

from shiftbell import schedule
from shiftbell.documents import load
from shiftbell.forms import decorator, discovery
from shiftbell_agent.tasks.launch import command_for

SIMMATE = """
from shiftbell import schedule
from my_app.workflows import MyMaintenanceWorkflow

# Run every day at 10:30am
@schedule(interval="daily", at="10:30")
def run_daily_maintenance():
    MyMaintenanceWorkflow.run()

# Run every hour
@schedule(interval="hourly")
def check_for_updates():
    print("Checking for updates...")

# Run every Saturday at 1:00am
@schedule(interval="weekly", on="saturday", at="01:00")
def run_weekly_cleanup():
    print("Running weekly cleanup...")
"""
WORKFLOWS = """
class MyMaintenanceWorkflow:
    def run():
        raise RuntimeError("the disk is full")
"""


def call(function):
    arguments, variables = command_for(function.task)
    return subprocess.run(arguments, env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("keywords", "cron"),
    [
        ({"interval": "minute"}, "0 * * * * ?"),
        ({"interval": "Minute", "at": ":15"}, "15 * * * * ?"),
        ({"interval": "HOURLY", "at": ":30"}, "0 30 * * * ?"),
        ({"interval": "daily"}, "0 0 0 * * ?"),
        ({"interval": "daily", "at": "12:05AM"}, "0 5 0 * * ?"),
        ({"interval": "weekly", "on": "Sunday", "at": "23:59:58"}, "58 59 23 ? * SUN"),
        ({"cron": "*/5 * * * *"}, "*/5 * * * *"),
    ],
)
def test_the_decorator_notes_a_cron_and_returns_the_function(keywords, cron):
    def job(): ...

    assert schedule(**keywords)(job) is job
    assert decorator.registrations.pop().cron == cron


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({}, "give a cron, or an interval"),
        ({"interval": "monthly"}, "not 'monthly'"),
        ({"interval": "daily", "on": "monday"}, 'needs interval="weekly"'),
        ({"interval": "weekly"}, "needs a day"),
        ({"interval": "hourly", "at": "10:30"}, "minutes past the hour"),
        ({"interval": "daily", "at": "24:00"}, "time of day"),
        ({"interval": "daily", "at": 10}, "must be text"),
        ({"interval": "daily", "cron": "* * * * *"}, "leave out interval"),
        ({"interval": print}, "needs a time"),
    ],
)
def test_combinations_that_make_no_sense_are_errors(keywords, words):
    with pytest.raises(ValueError, match=words):
        schedule(**keywords)


@pytest.mark.parametrize("function", [lambda needed: None, lambda: (yield)])
def test_a_function_that_a_plain_call_would_not_run_is_refused(function):
    with pytest.raises(ValueError, match=r"no arguments|yields"):
        schedule("daily")(function)


def test_simmates_example_is_found_without_entering_this_process(write, schedules_in):
    write("my_app/schedules.py", SIMMATE)
    write("my_app/workflows.py", WORKFLOWS)
    write("quiet/__init__.py", "print('an app with no schedules')")
    found = schedules_in("apps: [my_app, quiet]", "settings.yaml")
    assert [(each.name, each.cron) for each in found] == [
        ("my_app/run_daily_maintenance", "0 30 10 * * ?"),
        ("my_app/check_for_updates", "0 0 * * * ?"),
        ("my_app/run_weekly_cleanup", "0 0 1 ? * SAT"),
    ]
    assert "my_app" not in sys.modules

    assert call(found[1]).stdout == "Checking for updates...\n"
    failed = call(found[0])
    assert failed.returncode == 1
    assert 'workflows.py", line 3, in run' in failed.stderr
    assert "<shiftbell>" not in failed.stderr
    assert failed.stderr.endswith("RuntimeError: the disk is full\n")


def test_a_message_of_several_lines_is_whole_in_the_last_one(write, schedules_in):
    write(
        "app/schedules.py",
        """
        from shiftbell import schedule

        @schedule("daily")
        async def job():
            raise ValueError("no stock" + chr(10) + "on line 3")
        """,
    )
    lines = call(schedules_in("apps: [app]")[0]).stderr.splitlines()
    assert lines[1].endswith('schedules.py", line 5, in job')
    assert lines[-1] == "ValueError: no stock on line 3"


def test_keywords_are_policies_over_the_defaults(write, schedules_in):
    write("plant/apps.py", "class PlantConfig:\n    name = 'plant'")
    write(
        "plant/schedules.py",
        """
        from datetime import timedelta
        from shiftbell import schedule

        @schedule("daily", name="sweep", timeout=timedelta(minutes=2), catch_up="none",
                  retries=2, retry_delays=["1s", "1m"], env={"B": "2"})
        def job():
            '''Sweeps up.'''
        """,
    )
    settings = """
        project: works
        apps: [plant.apps.PlantConfig]
        defaults: { dispatch: queue, timeout: 1h, env: { A: 1 } }
        """
    [found] = schedules_in(settings, "settings.yaml")
    assert (found.name, found.description, found.dispatch) == ("works/sweep", "Sweeps up.", "queue")
    assert (found.timeout, found.catch_up, found.retry_delays) == (120_000, "none", (1000, 60_000))
    assert found.env == {"A": "1", "B": "2"}


def test_every_app_and_function_that_is_wrong_is_named(write):
    write("broken/schedules.py", "\nimport os\nimport missing_library")
    write(
        "sloppy/schedules.py",
        """
        from shiftbell import schedule

        @schedule("daily", timeuot="1m")
        def first(): ...

        @schedule(cron="61 * * * *")
        def second(): ...

        @schedule("daily")
        @schedule("hourly")
        def third(): ...
        """,
    )
    problems = load([write("settings.yaml", "apps:\n- broken\n- absent\n- sloppy")]).problems
    said = {(problem.file.name, problem.line): problem.message for problem in problems}
    assert len(said) == 5
    assert "app broken cannot be imported" in said["settings.yaml", 2]
    assert "'missing_library' (" in said["settings.yaml", 2]
    assert "schedules.py:2" in said["settings.yaml", 2]
    assert "No module named 'absent'" in said["settings.yaml", 3]
    assert "Did you mean timeout?" in said["schedules.py", 3]
    assert "61" in said["schedules.py", 6]
    assert "Give this one a name=" in said["schedules.py", 9]


def test_an_app_runs_in_an_interpreter_of_its_own_with_no_shiftbell(write, schedules_in, tmp_path):
    venv.create(tmp_path / "own", symlinks=True)
    write(
        "app/schedules.py",
        """
        import asyncio, os, sys
        from shiftbell import schedule

        @schedule("hourly")
        async def where():
            await asyncio.sleep(0)
            print(os.path.relpath(sys.prefix), sys.modules["shiftbell"].__spec__)
        """,
    )
    [found] = schedules_in("apps: [{ name: app, python: own/bin/python }]", "settings.yaml")
    assert call(found).stdout == "own None\n"


@pytest.mark.parametrize("name", ["decorator.py", "function_host.py"])
def test_what_runs_in_an_apps_interpreter_keeps_to_old_syntax(name):
    source = resources.files("shiftbell.forms").joinpath(name).read_text()
    assert ast.parse(source, feature_version=(3, 9)).body


def test_an_import_that_hangs_or_dies_is_reported(write, problems_in, monkeypatch):
    assert "Cannot start Python" in problems_in("{ apps: [app], python: ./missing }")
    write("app/schedules.py", "import os; os._exit(7)")
    assert "exited with 7" in problems_in("apps: [app]")
    write("app/schedules.py", "import signal; signal.pause()")
    monkeypatch.setattr(discovery, "MAX_IMPORT_SECONDS", 0.1)
    assert "took longer than" in problems_in("apps: [app]")
