from contextlib import aclosing

import pytest

from shiftbell.errors import NotFoundError
from shiftbell.times import to_datetime
from shiftbell_hub.api import logs
from tests.observing.conftest import collected, output
from tests.support.clock import START
from tests.support.outboxes import SCHEDULE, record


async def lines(client, **filters):
    return [each.line for each in await collected(client.logs(SCHEDULE, **filters))]


async def test_lines_come_in_time_order_however_late_an_agent_reports(client, past):
    def made(numbers):
        return [output(f"run-{n}", START + n // 3, f"{n}\n") for n in numbers]

    await past.chunks(*made(n for n in range(600) if n // 3 % 2))
    await past.chunks(*made(n for n in range(600) if not n // 3 % 2), agent="line-2")
    everything = [str(n) for n in range(600)]
    assert await lines(client) == everything
    assert await lines(client, last=450) == everything[-450:]
    window = {"since": to_datetime(START + 10), "until": to_datetime(START + 11)}
    assert await lines(client, **window) == everything[30:36]
    assert await lines(client, agent="line-2", last=4) == ["590", "594", "595", "596"]
    assert await lines(client, run_id="run-7") == ["7"]


async def test_a_search_is_literal_and_ignores_case(client, past):
    texts = ["100% done", "a_b", "axb", 'it\'s "so"', "ÄRGER [x]", "a.*b", "tab\vtab"]
    await past.chunks(output("run-0", START, "".join(f"{text}\n" for text in texts)))
    await past.chunks(output("run-1", START + 1, b"bad \xff\0 Bytes\n"))
    await past.chunks(output("run-2", START + 2, "PLAIN\n"))
    for query, found in {
        "%": ["100% done"],
        "a_b": ["a_b"],
        "'s \"": [texts[3]],
        "ärger [": ["ÄRGER [x]"],
        ".*": ["a.*b"],
        "tab": ["tab\vtab"],
        "bytes": ["bad \ufffd\0 Bytes"],
        "Plain": ["PLAIN"],
        "done\na": [],
    }.items():
        assert await lines(client, query=query) == found


async def test_following_a_schedule_gives_old_lines_that_arrive_late(client, past):
    await past.chunks(output("run-0", START, "a\nb\n"))
    async with aclosing(client.logs(SCHEDULE, last=1, follow=True)) as feed:
        assert (await anext(feed)).line == "b"
        await past.chunks(output("run-9", START, "other\n", schedule="plant/other"))
        await past.chunks(output("run-1", START - 9000, "late\n"), agent="line-2")
        line = await anext(feed)
        assert (line.line, line.agent, line.run_id) == ("late", "line-2", "run-1")


async def test_following_a_run_ends_with_its_last_line_even_if_the_record_comes_first(client, past):
    await past.chunks(output("run-0", START, "one\n"))
    async with aclosing(client.logs(run_id="run-0", follow=True)) as feed:
        assert (await anext(feed)).line == "one"
        await past.records(record(0, lines=3))
        assert (await client.get_run("run-0")).lines_to_come == 2
        await past.chunks(output("run-0", START, "two\nDone.\n", first_line=1))
        assert [each.line async for each in feed] == ["two", "Done."]


async def test_following_a_run_gives_up_on_lines_that_were_dropped(client, past, monkeypatch):
    monkeypatch.setattr(logs, "WAIT_FOR_LINES_SECONDS", 0.01)
    await past.chunks(output("run-0", START, "one\n"))
    await past.records(record(0, lines=3))
    assert await lines(client, run_id="run-0", follow=True) == ["one"]


async def test_a_long_run_is_read_a_page_at_a_time(client, past):
    await past.chunks(
        *(
            output(
                "run-0", START, "".join(f"line {n + 1}\n" for n in range(first, first + 100)), first
            )
            for first in range(0, 30_000, 100)
        )
    )
    run = await client.get_run("run-0")
    assert (run.lines, run.record, run.agent) == (30_000, None, "line-1")

    async def page(**how):
        found = await client.run_lines("run-0", **how)
        assert all(each.line == f"line {each.number}" for each in found.lines)
        return [each.number for each in found.lines], found.next

    assert await page(limit=3) == ([29_998, 29_999, 30_000], None)
    assert await page(start=20_099, limit=3) == ([20_099, 20_100, 20_101], 20_102)
    assert await page(query="9999", limit=2) == ([9999, 19_999], 20_000)
    assert await page(query="9999", start=20_000) == ([29_999], None)
    assert await page(start=40_000) == ([], None)


async def test_a_mistyped_name_or_another_environments_run_is_not_found(client, past):
    await past.records(record(0))
    await past.chunks(output("run-0", START, "private\n"))
    with pytest.raises(NotFoundError, match="Did you mean plant/check"):
        await collected(client.logs("check"))
    with pytest.raises(NotFoundError, match="no record or line"):
        await collected(client.logs(run_id="run-0", env="production"))
    with pytest.raises(NotFoundError):
        await client.run_lines("run-0", "production")
