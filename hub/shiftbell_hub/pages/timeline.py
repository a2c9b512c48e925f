"""Schedules and agents against time, and what became of the tick that was pointed at."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from shiftbell.api.observing import Explanation, Why
from shiftbell.api.timeline import Mark, ScheduleLane, Timeline
from shiftbell.errors import InvalidError, NotFoundError
from shiftbell.times import DAY, HOUR, MINUTE, SECOND, Millis, format_time, to_datetime, to_millis
from shiftbell.units import parse_time
from shiftbell_hub.observing.timeline import history_begins, telling_time
from shiftbell_hub.pages.drawing import percent
from shiftbell_hub.pages.formats import stamp
from shiftbell_hub.pages.visit import Paging, View, Visit

LANES_A_PAGE = 20


class Scale(NamedTuple):
    step: Millis
    cells: int
    rule_every: Millis


SCALES = {
    "15m": Scale(10 * SECOND, 90, 2 * MINUTE),
    "1h": Scale(30 * SECOND, 120, 10 * MINUTE),
    "6h": Scale(5 * MINUTE, 72, HOUR),
    "24h": Scale(15 * MINUTE, 96, 3 * HOUR),
    "7d": Scale(2 * HOUR, 84, DAY),
    "30d": Scale(DAY, 30, 5 * DAY),
}
USUAL_SCALES = ("15m", "1h", "6h")


class Axis:
    """Places times across the width of a lane."""

    def __init__(self, scale: Scale, through: Millis) -> None:
        self.step, self.cells, self._rule_every = scale
        self.length = self.step * self.cells
        self.until = through - through % self.step + self.step
        self.since = self.until - self.length

    def x(self, time: Millis | datetime) -> str:
        return percent((_millis(time) - self.since) / self.length)

    def width(self, start: Millis | datetime, end: Millis | datetime) -> str:
        inside = min(_millis(end), self.until) - max(_millis(start), self.since)
        return percent(max(inside / self.length, 0.002))

    def rules(self) -> list[tuple[str, str]]:
        """Each one's place and label. None is so near an edge that its label would be cut."""
        margin = self.length // 40
        first = self.since + margin + -(self.since + margin) % self._rule_every
        return [
            (self.x(time), f"{to_datetime(time):{'%H:%M' if time % DAY else '%b %d'}}")
            for time in range(first, self.until - margin, self._rule_every)
        ]

    def bars(self, marks: Sequence[Mark]) -> str:
        """A lane's successes as one path, in cells: there are too many for an element each."""
        return "".join(
            f"M{mark.start / self.step + 0.12:g} 0h{(mark.end - mark.start) / self.step - 0.24:g}"
            f"v1H{mark.start / self.step + 0.12:g}z"
            for mark in marks
            if mark.kind == "succeeded"
        )

    def troubles(self, marks: Sequence[Mark]) -> list[Mark]:
        """The other marks, with neighbours joined. Failures come last, to be drawn on top."""
        joined: list[Mark] = []
        for kind in ("unknown", "skipped", "missed", "failed"):
            for mark in [each for each in marks if each.kind == kind]:
                if joined and (last := joined[-1]).kind == kind and mark.start <= last.end:
                    end = max(last.end, mark.end)
                    joined[-1] = Mark(last.start, end, mark.kind, last.ticks + mark.ticks)
                else:
                    joined.append(mark)
        return joined

    def tell(self, mark: Mark) -> str:
        start, end = (stamp(to_datetime(self.since + each)) for each in (mark.start, mark.end))
        return f"{mark.ticks:,} {mark.kind}, {start} to {end} UTC"

    def summary(self, marks: Sequence[Mark]) -> str:
        ticks: Counter[str] = Counter()
        for mark in marks:
            ticks[mark.kind] += mark.ticks
        return ", ".join(f"{count:,} {kind}" for kind, count in ticks.items()) or "no records"


async def timeline(visit: Visit) -> View:
    now, until = visit.hub.clock.now(), visit.text("until")
    scale = visit.choice("range", list(SCALES)) or await _usual_scale(visit, now)
    axis = Axis(SCALES[scale], min(parse_time(until, now) - 1, now) if until else now)
    page = visit.number("page") or 1
    lanes = await visit.ask(
        Timeline(
            visit.env,
            to_datetime(axis.since),
            axis.step,
            axis.cells,
            visit.text("q") or None,
            visit.text("agent") or None,
            (page - 1) * LANES_A_PAGE,
            LANES_A_PAGE,
        )
    )
    try:
        explanation, problem = await _explain(visit, axis, lanes.schedules), None
    except (InvalidError, NotFoundError) as error:
        explanation, problem = None, str(error)
    later = axis.until + axis.length // 2
    facts = {
        "lanes": lanes,
        "axis": axis,
        "scale": scale,
        "scales": SCALES,
        "since": to_datetime(axis.since),
        "until": to_datetime(axis.until),
        "earlier": format_time(max(axis.length, axis.until - axis.length // 2)),
        "later": format_time(later) if later < now else None,
        "is_present": axis.until > now,
        "paging": Paging(page, lanes.total_schedules, LANES_A_PAGE),
        "explanation": explanation,
        "problem": problem,
    }
    return View("timeline", "Timeline", visit.env, facts)


async def _usual_scale(visit: Visit, now: Millis) -> str:
    """A history that began minutes ago must not be a sliver at the edge of six empty hours."""
    age = now - await visit.hub.db.read(history_begins, visit.env)
    fitting = (name for name in USUAL_SCALES if age < SCALES[name].step * SCALES[name].cells)
    return next(fitting, USUAL_SCALES[-1])


async def _explain(visit: Visit, axis: Axis, lanes: Sequence[ScheduleLane]) -> Explanation | None:
    """`at` is a time that was typed. `near` is a place that was pointed at, in milliseconds."""
    if not (name := visit.text("why")):
        return None
    now = visit.hub.clock.now()
    if (near := visit.number("near")) is None:
        time = parse_time(visit.text("at") or "now", now)
    else:
        step = next((lane.step for lane in lanes if lane.schedule == name), axis.step)
        start = min(near, now + DAY) // step * step
        time = await visit.hub.db.read(telling_time, visit.env, name, start, start + step)
    return (await visit.ask(Why(name, to_datetime(time), visit.env)))[0]


def _millis(time: Millis | datetime) -> Millis:
    return to_millis(time) if isinstance(time, datetime) else time
