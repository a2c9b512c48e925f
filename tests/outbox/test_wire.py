"""Whatever bytes arrive, decoding gives a value or a plain error."""

from compression import zstd
from contextlib import suppress

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftbell.errors import ShiftbellError, TooLargeError
from shiftbell.schedule import Schedule, Task
from shiftbell.wire import codec
from shiftbell.wire.features import FEATURES, missing_features
from shiftbell.wire.session import Batch, Health, Hello, Holding, Holdings, Marks
from shiftbell_agent import batches
from shiftbell_hub.links.ingest import open_batch
from tests.support.outboxes import chunk, record

MESSAGES = [
    Hello(1, 1, b"k" * 32, "p", "line-1", "1.0", {"site": "a"}, tuple(FEATURES), Health(5)),
    Holdings(True, {"a/b": Holding("1", Schedule(name="a/b", command="true")), "a/c": None}),
    Batch(Marks(), Marks(), b"\x90", b"\x90", 0),
]
ITEMS = [msgspec.msgpack.encode(item) for item in (record(0), chunk(0))]


@st.composite
def mangled(draw, originals):
    data = bytearray(draw(st.sampled_from(originals)))
    start = draw(st.integers(0, len(data)))
    data[start : start + draw(st.integers(0, 4))] = draw(st.binary(max_size=9))
    return bytes(data)


@pytest.mark.parametrize("message", MESSAGES, ids=["hello", "holdings", "batch"])
def test_a_message_survives_the_wire(message):
    assert codec.decode(codec.encode(message), "TO_HUB") == message


def test_a_field_from_a_newer_release_is_ignored():
    data = msgspec.msgpack.encode({"type": "Health", "time": 5, "temperature": 40})
    assert codec.decode(data, "TO_HUB") == Health(5)


@given(mangled([msgspec.msgpack.encode(message) for message in MESSAGES]), st.booleans())
def test_a_mangled_message_is_read_or_refused(data, compressed):
    with suppress(ShiftbellError):
        message = codec.decode(zstd.compress(data) if compressed else data, "TO_HUB")
        assert isinstance(message, msgspec.Struct)


@given(mangled(ITEMS))
def test_a_mangled_item_never_costs_its_neighbours(item):
    records, logs = (codec.pack_items([item, good]) for good in ITEMS)
    contents = open_batch(Batch(Marks(), Marks(), records, logs, 0))
    assert contents.records[-1].run_id == contents.chunks[-1].run_id == "run-0"
    assert len(contents.records) + len(contents.chunks) + len(contents.rejected) == 4


def test_deep_nesting_and_huge_contents_are_refused():
    nested = b"\x82\xa4type\xa6Health\xa1x" + b"\x91" * 1_000_000
    with pytest.raises(ShiftbellError):
        codec.decode(nested, "TO_HUB")
    with pytest.raises(TooLargeError):
        codec.decode(zstd.compress(bytes(codec.MAX_MESSAGE_BYTES["TO_HUB"] + 1)), "TO_HUB")


@pytest.mark.parametrize("bytes_a_second", [300, 8_000, 100_000, 10**9])
@pytest.mark.parametrize("size", [batches.SMALLEST_BATCH, batches.LARGEST_BATCH])
def test_batches_settle_at_a_size_that_neither_hogs_nor_wastes_the_link(bytes_a_second, size):
    for _ in range(12):
        size = batches.next_size(size, size / bytes_a_second, was_full=True)
    took = size / bytes_a_second
    assert took <= batches.SLOW or size == batches.SMALLEST_BATCH
    assert took >= batches.QUICK or size == batches.LARGEST_BATCH


def test_an_old_agent_lacks_only_the_features_that_a_schedule_uses():
    old = FEATURES - {"jitter", "route"}
    assert missing_features(Schedule(name="a/b", command="true"), old) == []
    new = Schedule(name="a/b", jitter=5, task=Task("route", {}))
    assert missing_features(new, old) == ["jitter", "route"]
    assert missing_features(new, FEATURES) == []
