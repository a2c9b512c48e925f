"""Geometry for the small charts. It is all SVG attributes, since the pages allow no styles."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from shiftbell.api.observing import RunRecord
from shiftbell.observing.summary import RECENT
from shiftbell.records import Outcome
from shiftbell.times import Millis, to_millis
from shiftbell_hub.pages.formats import between, look, span, words

_SLOT = 7
_HEIGHT = 20


class Strip(NamedTuple):
    description: str
    paths: dict[str, str]  # by class
    width: int = RECENT * _SLOT
    height: int = _HEIGHT


def strip(outcomes: Sequence[Outcome], durations: Sequence[Millis | None]) -> Strip:
    """Newest on the right. A success is a bar as tall as it was long, and a failure is a cross."""
    longest = max(filter(None, durations), default=1)
    paths: dict[str, str] = defaultdict(str)
    for slot, (outcome, duration) in enumerate(
        zip(outcomes, durations, strict=True), RECENT - len(outcomes)
    ):
        x, (tone, _) = slot * _SLOT + 1, look(outcome)
        height = 3 + (_HEIGHT - 5) * (duration or 0) // longest
        if tone == "good":
            paths["good"] += f"M{x} {_HEIGHT}v-{height}h5v{height}z"
        elif tone == "bad":
            paths["bad stroked"] += f"M{x} {_HEIGHT - 1}l5-9m-5 0l5 9"
        elif tone == "warn":
            paths["warn"] += f"M{x - 0.5} {_HEIGHT}l3-8l3 8z"
        else:
            paths["quiet"] += f"M{x} {_HEIGHT}v-2h5v2z"
    counts = [f"{count} {words(each).lower()}" for each, count in Counter(outcomes).items()]
    took = f"; the longest took {span(longest)}" if any(durations) else ""
    return Strip(f"{', '.join(counts)}{took}", paths)


class Point(NamedTuple):
    x: str
    y: str
    record: RunRecord
    duration: Millis


class Plot(NamedTuple):
    points: list[Point]
    rules: list[tuple[str, Millis]]  # each one's y, and the duration there


def plot(records: Sequence[RunRecord]) -> Plot | None:
    """Durations against time, in percent of the chart."""
    timed = sorted(
        [(r, took) for r in records if (took := between(r.started_at, r.ended_at)) is not None],
        key=lambda each: each[0].ended_at,
    )
    if not timed:
        return None
    first, last = to_millis(timed[0][0].ended_at), to_millis(timed[-1][0].ended_at)
    top = _round_up(max(took for _, took in timed))

    def x(record: RunRecord) -> str:
        return percent((to_millis(record.ended_at) - first) / (last - first) if last > first else 1)

    return Plot(
        [Point(x(record), percent(1 - took / top), record, took) for record, took in timed],
        [(percent(1 - half / 2), top * half // 2) for half in range(3)],
    )


def percent(fraction: float) -> str:
    return f"{100 * min(1, max(0, fraction)):.2f}%"


def _round_up(duration: Millis) -> Millis:
    """To a figure whose half is round too."""
    scale: int = 10 ** (len(str(duration)) - 1)
    return next(step * scale for step in (2, 4, 6, 8, 10) if step * scale >= duration)
