"""How long everyone waits. No value here can cause a double run, only a pause."""

from collections.abc import Mapping

from msgspec import Struct

from shiftbell.errors import InvalidError
from shiftbell.times import MINUTE, SECOND, Millis

PACE_VARIABLE = "SHIFTBELL_LEAD_PACE"
PACES = 0.1, 10


class Timings(Struct, frozen=True, kw_only=True):
    round: Millis = SECOND  # how often timers are looked at, and ticks asked for
    beat: Millis = (
        2 * SECOND
    )  # a leader with nothing to ask still speaks this often; a standby half
    lead: Millis = 5 * SECOND  # how early a tick is asked for
    horizon: Millis = 2 * MINUTE  # no grant reaches further past the grantor's clock
    steady: Millis = 5 * SECOND  # connected this long before pairing; doubled by each flap
    silence: Millis = 8 * SECOND  # a leader is replaced
    absence: Millis = 30 * SECOND  # a standby is replaced
    regroup: Millis = MINUTE  # for agents to find a hub again after theirs was away
    handover: Millis = 10 * SECOND  # a stopping leader waits this long for its heir

    @property
    def stall(self) -> Millis:
        """After a gap this long between rounds, the silence of others proves nothing."""
        return self.silence // 2

    @property
    def deafness(self) -> Millis:
        """A leader that has waited this long for an answer no longer counts as heard."""
        return self.beat + self.round


def timings_from(environment: Mapping[str, str]) -> Timings:
    """The usual timings, with the waits for silence and pairing multiplied by the pace."""
    text = environment.get(PACE_VARIABLE) or "1"
    try:
        pace = float(text)
    except ValueError:
        pace = 0
    if not PACES[0] <= pace <= PACES[1]:
        raise InvalidError(f"{PACE_VARIABLE} must be a number from 0.1 to 10, not {text!r}.")
    usual = Timings()
    return Timings(
        round=round(usual.round * min(pace, 1)),
        beat=round(usual.beat * pace),
        steady=round(usual.steady * pace),
        silence=round(usual.silence * pace),
        absence=round(usual.absence * pace),
    )
