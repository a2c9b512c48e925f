"""Masking and cutting into lines, however the reads fall."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from shiftbell_agent.lines import CONTINUES, MAX_LINE_BYTES, LineCutter
from shiftbell_agent.masking import Masker, mask


def fed(machine, data, cuts):
    bounds = [0, *sorted(cuts), len(data)]
    parts = [machine.feed(data[a:b]) for a, b in pairwise(bounds)]
    return b"".join(parts) + machine.feed(b"", last=True)


CUTS = st.lists(st.integers(0, 60), max_size=12)


@given(st.text("ab\n", max_size=60), st.lists(st.text("ab\n", max_size=7), max_size=3), CUTS)
def test_masking_does_not_depend_on_how_output_is_split(text, secrets, cuts):
    masked = fed(Masker(secrets), text.encode(), cuts).decode()
    assert masked == mask(text, secrets)
    assert not any(secret.strip() in masked for secret in secrets if secret.strip())


def test_each_line_of_a_secret_is_masked_on_its_own():
    key = "{\n  first-line\n  second-line\n}"
    assert mask("> first-line\r\n> second-line\r\n{}", [key]) == "> ***\r\n> ***\r\n{}"


def test_only_a_possible_start_of_a_secret_is_held_back():
    masker = Masker(["hunter2"])
    assert masker.feed(b"done\n") == b"done\n"
    assert masker.feed(b"a hunt") == b"a "
    assert masker.feed(b"ing we go") == b"hunting we go"


@given(st.text("a\r\né", max_size=40), CUTS)
def test_lines_do_not_depend_on_how_output_is_split(text, cuts):
    expected = b"".join(line + b"\n" for line in text.encode().splitlines())
    assert fed(LineCutter(), text.encode(), cuts) == expected


def test_a_long_line_is_split_between_characters_and_marked():
    line = ("x" + "€" * MAX_LINE_BYTES).encode()
    lines = fed(LineCutter(), b"before\n" + line + b"\nafter\n", range(0, len(line), 50_000))
    assert lines.replace(CONTINUES, b"") == b"before\n" + line + b"\nafter\n"
    assert lines.count(CONTINUES) == 3
    assert max(map(len, lines.split(b"\n"))) < MAX_LINE_BYTES + len(CONTINUES)
    assert "\ufffd" not in lines.decode(errors="replace")
