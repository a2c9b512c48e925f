"""What to say about one subject, and what to hold back. Pure: the time is passed in."""

from typing import Literal

from msgspec import Struct

from shiftbell.observing.words import some, when
from shiftbell.times import MINUTE, SECOND, Millis
from shiftbell.wording import counted

# Two are enough for a failure and its recovery. More than that is flapping.
MESSAGES_A_WINDOW = 2
WINDOW = 15 * MINUTE
# A backlog has all arrived when no more of it has come for this long.
BACKLOG_QUIET = 45 * SECOND

type Kind = Literal["failing", "missed", "overdue", "contact", "leader", "dropped", "backlog"]


class Message(Struct, frozen=True):
    title: str
    text: str
    good_news: bool = False
    path: str = "/"  # of the page that says more


class Backlog(Struct):
    """What went wrong in records that arrived long after the fact."""

    first: Millis
    last: Millis
    failures: int = 0
    missed: int = 0
    last_failure: Message | None = None
    schedules: dict[str, bool] = {}  # those in trouble at some point: is each still failing?

    def describe(self, env: str, agent: str) -> Message:
        failing = sorted(name for name, still in self.schedules.items() if still)
        fine = sorted(self.schedules.keys() - failing)
        lines = [
            f"This is old news: {agent} has only now reported {when(self.first)} to "
            f"{when(self.last)}, with {counted(self.failures, 'failed run')} and "
            f"{counted(self.missed, 'missed tick')}.",
            f"Still failing: {some(failing)}." if failing else "",
            f"Fine now: {some(fine)}." if fine else "",
            f"The last failure: {self.last_failure.text}" if self.last_failure else "",
        ]
        path = self.last_failure.path if self.last_failure else "/"
        text = "\n".join(filter(None, lines))
        return Message(f"Old news from {agent} in {env}", text, not failing, path)


class Subject(Struct):
    raised: bool = False
    window_end: Millis = 0
    told: int = 0  # in this window
    held: Message | None = None
    held_count: int = 0
    release_at: Millis | None = None
    backlog: Backlog | None = None

    def offer(self, message: Message, now: Millis) -> Message | None:
        """The message, if it may go now. Otherwise it replaces the one that is held."""
        if now >= self.window_end and not self.held:
            self.window_end, self.told = now + WINDOW, 0
        if self.told < MESSAGES_A_WINDOW:
            self.told += 1
            return message
        self.held, self.release_at = message, self.window_end
        self.held_count += 1
        return None

    def release(self, env: str, name: str, now: Millis) -> Message:
        """What was held, as one message. A subject that goes on flapping gets one a window."""
        message = self.backlog.describe(env, name) if self.backlog else self.held
        assert message is not None
        if self.held_count > 1:
            note = f"This is the latest of {self.held_count:,} such alerts that were held back."
            message = Message(
                message.title, f"{message.text}\n{note}", message.good_news, message.path
            )
        self.window_end, self.told = now + WINDOW, MESSAGES_A_WINDOW
        self.held, self.held_count, self.release_at, self.backlog = None, 0, None, None
        return message
