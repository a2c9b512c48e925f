"""The host's own schedules follow their files."""

import json

import pytest

from shiftbell.times import MINUTE, SECOND
from shiftbell_agent.host_schedules import HostSchedules
from shiftbell_agent.schedule_files import ScheduleFiles
from tests.support.rig import Rig, document, job
from tests.support.waiting import eventually


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "schedules").mkdir()
    return tmp_path / "schedules"


def scripts(files):
    files.read()
    return [job.schedule.args[-1] for job in files.jobs]


def test_a_broken_or_empty_file_keeps_its_last_good_version(folder):
    files = ScheduleFiles([folder], {})
    (folder / "a.yaml").write_text(document("a", "echo one"))
    assert scripts(files) == ["echo one"]
    for half_written in "", document("a", "echo two")[:-12]:
        (folder / "a.yaml").write_text(half_written)
        assert scripts(files) == ["echo one"]
        assert "last good version" in files.problems[str(folder / "a.yaml")]
    (folder / "a.yaml").write_text(document("a", "echo three"))
    assert (scripts(files), files.problems) == (["echo three"], {})
    (folder / "a.yaml").unlink()
    assert scripts(files) == []


def test_a_folder_that_vanishes_has_not_been_emptied(folder):
    files = ScheduleFiles([folder], {})
    (folder / "a.yaml").write_text(document("a", "echo one"))
    files.read()
    folder.rename(folder.with_name("elsewhere"))
    assert scripts(files) == ["echo one"]
    assert list(files.problems) == [str(folder)]


def test_values_come_from_variable_documents_and_then_from_the_command_line(folder):
    (folder / "a.yaml").write_text(document("a", "echo {{line}} {{shift}}"))
    unset = ScheduleFiles([folder], {})
    assert scripts(unset) == []
    assert "no value for line and shift" in unset.problems["plant/a"]
    for name in "line", "shift":
        variable = {"metadata": {"name": name, "project": "plant"}, "spec": {"value": "filed"}}
        (folder / f"{name}.yaml").write_text(
            json.dumps({"apiVersion": "weik.io/v1", "kind": "variable"} | variable)
        )
    assert scripts(ScheduleFiles([folder], {"plant/shift": "set"})) == ["echo filed set"]


def test_a_name_in_two_files_is_a_problem_and_the_first_runs(folder):
    (folder / "a.yaml").write_text(document("same", "echo a"))
    (folder / "b.yaml").write_text(document("same", "echo b"))
    files = ScheduleFiles([folder], {})
    assert scripts(files) == ["echo a"]
    assert "b.yaml" in files.problems["plant/same"]


async def test_a_file_replaced_by_rename_applies_while_another_runs(tmp_path, folder, gate):
    (folder / "held.yaml").write_text(document("held", gate.script, cron="1 12 * * *"))
    (folder / "edited.yaml").write_text(document("edited", "echo old", cron="0 13 * * *"))
    async with Rig(tmp_path / "agent", schedules=(folder,)) as rig:
        await rig.advance(MINUTE, finish=False)
        (folder / ".new").write_text(document("edited", "echo new", cron="0 13 * * *"))
        (folder / ".new").rename(folder / "edited.yaml")

        def applied():
            rig.clock.advance(SECOND)
            return rig.scheduler.jobs["plant/edited"].schedule.args[-1] == "echo new"

        await eventually(applied)
        gate.open()
        await rig.advance(59 * MINUTE)
        assert (rig.outcomes(), rig.lines()) == (["succeeded"] * 2, ["new"])


async def test_versions_count_up_with_each_edit_also_across_restarts(tmp_path, folder):
    rig = Rig(tmp_path / "agent", schedules=(folder,))
    edits = [("one", {}), ("one", {}), ("two", {}), ("two", {"version": "7.0.0"}), ("one", {})]
    for word, version in edits:
        (folder / "a.yaml").write_text(document("a", f"echo {word}", every="1s", **version))
        async with rig:
            await rig.advance(SECOND)
            await rig.stop()
    versions = [record.version for record in rig.records()]
    assert versions == ["0.1.0", "0.1.0", "0.1.1", "7.0.0", "0.1.2"]


async def test_the_hosts_own_schedule_wins_over_the_hubs(rig):
    await rig.give(job("a/b", "echo hub", every=SECOND), source="hub")
    await rig.give(job("a/b", "echo host", every=SECOND))
    await rig.advance(SECOND)
    assert "schedule of its own" in rig.scheduler.problems["a/b"]
    await rig.give()
    await rig.advance(SECOND)
    assert (rig.lines(), rig.scheduler.problems) == (["host", "hub"], {})


async def test_a_broken_file_with_an_odd_name_stops_nothing_else(tmp_path, folder):
    (folder / "\udcff.yaml").write_text("kind: nonsense")
    (folder / "good.yaml").write_text(document("good", every="1s"))
    async with Rig(tmp_path / "agent", schedules=(folder,)) as rig:
        await rig.advance(SECOND)
        assert rig.outcomes() == ["succeeded"]
        assert "udcff.yaml:1:" in await rig.printed()


async def test_ticks_go_on_when_a_part_of_the_agent_fails(tmp_path, folder, monkeypatch, caplog):
    async def fail(_):
        raise RuntimeError("a bug")

    monkeypatch.setattr(HostSchedules, "run", fail)
    (folder / "a.yaml").write_text(document("a", every="5s"))
    async with Rig(tmp_path / "agent", schedules=(folder,)) as rig:
        await rig.advance(5 * SECOND)
        assert rig.outcomes() == ["succeeded"]
        assert caplog.text.count("HostSchedules failed") == 2
