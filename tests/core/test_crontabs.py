import random
from datetime import date, timedelta

import pytest

from shiftbell.crontab.host import host_zone
from shiftbell.crontab.translate import Import
from shiftbell.errors import InvalidError
from shiftbell.times import DAY
from shiftbell.triggers import trigger_of
from shiftbell.variables import resolve


@pytest.fixture
def translate(tmp_path):
    def translate(text, system=False):
        file = tmp_path / "line-3.cron"
        file.write_bytes(text.encode() if isinstance(text, str) else text)
        found = Import(timezone="Europe/Helsinki", system=system)
        found.read(file)
        return found

    return translate


def test_a_job_keeps_its_settings_comment_user_and_zone(translate):
    found = translate(
        "\ufeffSHELL=/bin/bash\r\n"
        'GREETING = " $HOME "\r\n'
        "HOME=/srv\r\n"
        "# m h dom mon dow user command\r\n"
        "# Rotate the\r\n#  logs\r\n"
        "17 *\t* * *  root  cd / && nice -n 5 /opt/rotate.sh --all # now\r\n"
        "CRON_TZ=Asia/Tokyo\r\nRANDOM_DELAY=5\r\n"
        "# 5 4 * * * root disabled\r\n"
        "@daily backup /opt/rotate.sh",
        system=True,
    )
    first, second = found.schedules
    assert (first.name, second.name) == ("line-3/rotate", "line-3/rotate.2")
    assert (first.description, second.description) == ("Rotate the logs", "")
    assert (first.cron, first.timezone, first.user) == ("17 * * * *", "Europe/Helsinki", "root")
    assert (second.cron, second.timezone, second.user) == ("@daily", "Asia/Tokyo", "backup")
    assert (first.jitter, second.jitter) == (0, 300_000)
    assert first.command == "/bin/bash"
    assert first.args == ("-c", "cd / && nice -n 5 /opt/rotate.sh --all # now")
    assert (first.env["GREETING"], first.env["PATH"]) == (" $HOME ", "/usr/bin:/bin")
    assert (first.working_dir, first.overlap) == ("/srv", "allow")


@pytest.mark.parametrize(
    ("text", "script", "stdin"),
    [
        (r"date +\%F", "date +%F", None),
        (r"mail joe%Dear Joe,%%100\% done", "mail joe", "Dear Joe,\n\n100% done\n"),
        (r"echo \\ \! x%a\\b%", r"echo \ \! x", "a\\\\b\n"),
        ("echo {{end}}%{{end}}", "echo {{end}}", "{{end}}\n"),
    ],
)
def test_the_command_and_its_input_are_what_cron_would_give(translate, text, script, stdin):
    schedule = resolve(*translate(f"* * * * * {text}\n").schedules, {})
    assert (schedule.args[1], schedule.stdin) == (script, stdin)


@pytest.mark.parametrize(
    ("days", "words"),
    [
        ("1 * mon", "At 00:00, on day 1 of the month or on Monday"),
        ("*/10 * *", "At 00:00, on days 1, 11, 21 and 31 of the month"),
        ("*/10 * 0-7", "At 00:00, on days 1, 11, 21 and 31 of the month"),
        ("1-31 * */3", "At 00:00, on Wednesday, Saturday and Sunday"),
        ("1-31 * 1", "At 00:00 every day"),
        ("*/10 * mon", "At 00:00, on days 1, 11, 21 and 31 of the month, but only on Monday"),
        ("1 * */6", "At 00:00, on day 1 of the month, but only on Saturday and Sunday"),
        ("5,* * 1", "At 00:00 every day"),
    ],
)
def test_days_follow_vixie_crons_rule(translate, days, words):
    [schedule] = translate(f"0 0 {days} job\n").schedules
    assert trigger_of(schedule).words == f"{words}, Europe/Helsinki time"


def test_every_pair_of_day_fields_fires_on_the_days_that_vixie_cron_picks(translate):
    numbers = {"*": range(1, 32), "*/2": range(1, 32, 2), "1-31": range(1, 32), "13": [13]}
    numbers |= {"*/100,1-7": range(1, 8), "5,*": range(1, 32)}
    weekdays = {"*": range(7), "*/2": [0, 2, 4, 6], "*/7": [0], "0-7": range(7), "fri": [5]}
    days = [date(2027, 1, 1) + timedelta(n) for n in range(400)]
    for day_field, on_numbers in numbers.items():
        for weekday_field, on_weekdays in weekdays.items():
            line = f"CRON_TZ=UTC\n0 0 {day_field} * {weekday_field} job"
            trigger = trigger_of(*translate(line).schedules)
            rule = all if "*" in (day_field[0], weekday_field[0]) else any
            for day in days:
                due = rule([day.day in on_numbers, day.isoweekday() % 7 in on_weekdays])
                midnight = (day - date(1970, 1, 1)).days * DAY
                assert (trigger.next_after(midnight - 1) == midnight) == due, (line, day)


@pytest.mark.parametrize(
    ("line", "system", "cause"),
    [
        ("@reboot job", False, "systemd"),
        ("0 0 1 * +mon job", False, "not a time that cron knows"),
        ("@every 5m job", False, "not a time that cron knows"),
        ("0~30 * * * * job", False, "minute field"),
        ("* * * * *", False, "five time fields and a command"),
        ("0 0 2 * * ? job", False, "not a program"),
        ("* * * * * root job", False, "with --system"),
        ("* * * * * /bin/job now", True, "without --system"),
        ("* * * * * caf\udce9", False, "not Unicode"),
    ],
)
def test_a_line_that_cannot_be_translated_is_named(translate, line, system, cause):
    found = translate(f"@daily good job\n{line}\n".encode(errors="surrogateescape"), system)
    [problem] = found.problems
    assert (problem.line, len(found.schedules)) == (2, 1)
    assert cause in problem.message


@pytest.mark.parametrize(
    "text",
    ["\n" * 10_001, "#" * 20_000, "A=" + "x" * 9000 + "\nB=" + "x" * 9000, "a\0b"],
    ids=["lines", "line", "variables", "binary"],
)
def test_a_file_past_a_limit_is_refused_whole(translate, text):
    with pytest.raises(InvalidError, match=r"line-3\.cron"):
        translate(text)


def test_every_line_of_a_damaged_crontab_is_imported_or_named(translate):
    rng = random.Random(1)
    words = [*"*****15?%\\'\u00a0", "*/2", "mon", "@daily", "@every", "x", "{{a}}", "../", "1-"]
    lines = ["* " + " ".join(rng.choices(words, k=rng.randint(1, 8))) for _ in range(3000)]
    found = translate("\n".join(lines))
    assert found.schedules
    assert len(found.schedules) + len(found.problems) == len(lines)


def test_the_hosts_zone_comes_from_tz_or_localtime(tmp_path, monkeypatch):
    localtime, zone = tmp_path / "localtime", tmp_path / "zoneinfo/Asia/Tokyo"
    monkeypatch.delenv("TZ", raising=False)
    assert host_zone(localtime) == "UTC"

    zone.parent.mkdir(parents=True)
    zone.touch()
    localtime.symlink_to(zone)
    assert host_zone(localtime) == "Asia/Tokyo"

    monkeypatch.setenv("TZ", ":Europe/Oslo")
    assert host_zone(localtime) == "Europe/Oslo"

    monkeypatch.setenv("TZ", "XYZ-3")
    with pytest.raises(InvalidError, match="--timezone"):
        host_zone(localtime)
