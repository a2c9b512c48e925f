"""Time, the network, and the record of what ran."""

import random
import re
from collections import defaultdict
from typing import NamedTuple

from msgspec import Struct, structs

from shiftbell.lead.timings import Timings
from shiftbell.times import SECOND

START = 1_800_000_000 * SECOND
HUB = "hub"
SCHEDULE = "plant/tick"
TIMINGS = Timings(
    beat=1 * SECOND,
    lead=2 * SECOND,
    horizon=6 * SECOND,
    steady=SECOND // 4,
    silence=3 * SECOND,
    absence=6 * SECOND,
    regroup=7 * SECOND,
    handover=2 * SECOND,
)
MOST_MESSAGES_A_SECOND = 500


class DoubleRunError(AssertionError):
    pass


class NoProgressError(AssertionError):
    pass


class Deployment(NamedTuple):
    period: int = SECOND
    policy: str | None = None
    catch_up: str = "all"
    site: str | None = None  # the label that it requires
    run_for: int = 0

    def next_after(self, time):
        return (time // self.period + 1) * self.period

    def latest_through(self, time):
        return time // self.period * self.period

    def count(self, after, through):
        return through // self.period - after // self.period


class Node:
    """The hub or an agent. `skew` is how far its wall clock is off."""

    def __init__(self, world, name):
        self.world, self.name = world, name
        self.up = False
        self.skew = 0
        self.stalled_until = 0
        self.doomed = False  # it crashes around its next commit

    @property
    def now(self):
        return self.world.time + self.skew

    @property
    def awake(self):
        return self.up and self.stalled_until <= self.world.time


class World:
    def __init__(self, seed, trace=None):
        self.random = random.Random(seed)
        self.trace = trace
        self.time = START
        self.hub = None
        self.agents = {}
        self.ran = {}  # tick to agent
        self.takeovers = 0
        self.noise = 0  # the share of messages that are lost, late or repeated
        self.blocks = {}  # (from, to) to (until when, whether messages wait or are lost)
        self._due = defaultdict(list)

    def log(self, who, *what):
        if self.trace is not None:
            self.trace.append(f"{(self.time - START) // SECOND:3} {who:>4}  {words(*what)}")

    def run_tick(self, agent, tick):
        self.log(agent, "RUNS", tick)
        if tick in self.ran:
            raise DoubleRunError(f"{words(tick)} ran on {self.ran[tick]} and on {agent}.")
        self.ran[tick] = agent

    def later(self, seconds, action, *args):
        self._due[self.time + seconds * SECOND].append((None, action, args))

    def forget_the_future(self):
        """Drop the late messages and the mendings that are still to come."""
        self._due.clear()

    def is_open(self, source, target):
        return (block := self.blocks.get((source, target))) is None or block[0] <= self.time

    def send(self, source, target, receive, *args):
        """Returns whether it arrives once and in order, as on a healthy connection."""
        if self.trace is not None:
            self.log(source.name, "->", target.name, args[-1])
        at, fate = self.time, "sent"
        if self.blocks and not self.is_open(source.name, target.name):
            at, held = self.blocks[source.name, target.name]
            fate = "sent" if held else "lost"
        elif self.noise and self.random.random() < self.noise:
            fate = self.random.choice(("lost", "late", "repeated"))
            if fate != "lost":
                delay = self.random.randint(1, 8) * SECOND
                self._due[at + delay].append((target, receive, args))
        if fate in ("sent", "repeated"):
            self._due[at].append((target, receive, args))
        if fate != "sent" or at != self.time:
            self.log("", "(", "held up" if fate == "sent" else fate, ")")
        return fate == "sent"

    def advance(self):
        self._deliver()
        self.time += SECOND
        for node in (self.hub, *self.agents.values()):
            if node.awake:
                node.round()
        self._deliver()
        for agent in self.agents.values():
            if agent.awake:
                agent.fire()

    def _deliver(self):
        for count, (target, action, args) in enumerate(self._due[self.time]):
            if count > MOST_MESSAGES_A_SECOND:
                raise NoProgressError("The messages never end.")
            if target is None or target.awake:
                action(*args)
            elif target.up:
                self._due[target.stalled_until].append((target, action, args))
        del self._due[self.time]


def words(*parts):
    """Times read as seconds since the start, such as t12, and usual values are left out."""
    text = " ".join(map(_brief, parts)).replace(f"'{SCHEDULE}': ", "")
    return re.sub(r"\b1[78]\d{11}\b", lambda m: f"t{(int(m[0]) - START) / SECOND:g}", text)


def _brief(value):
    if isinstance(value, list):
        return " ".join(map(_brief, value))
    if not isinstance(value, Struct):
        return str(value)
    shown = [
        f"{field.name}={_brief(item)}"
        for field in structs.fields(value)
        if (item := getattr(value, field.name)) not in (field.default, SCHEDULE, [], {})
    ]
    return f"{type(value).__name__}({', '.join(shown)})"
