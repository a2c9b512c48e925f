"""What an agent that started now would run, and when."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from shiftbell.schedule import Schedule
from shiftbell.times import Millis
from shiftbell.triggers import jitter_offset, trigger_of


class Start(NamedTuple):
    time: Millis
    tick: Millis
    schedule: Schedule


def forecast(
    schedules: Iterable[Schedule], agent_name: str, after: Millis, through: Millis
) -> Iterator[Start]:
    each = (
        islice(_starts(schedule, agent_name, after, through), schedule.repeat_count)
        for schedule in schedules
    )
    return heapq.merge(*each, key=lambda start: start.time)


def _starts(schedule: Schedule, agent_name: str, after: Millis, through: Millis) -> Iterator[Start]:
    trigger, offset = trigger_of(schedule), jitter_offset(schedule, agent_name)
    reached = after + max(0, schedule.delay - 1) - offset
    while trigger and (tick := trigger.next_after(reached)) is not None:
        if tick + offset > through:
            return
        yield Start(tick + offset, tick, schedule)
        reached = tick
