"""The standby's port answers its own leaders, and nobody else."""

import asyncio
import random
import struct
from contextlib import suppress
from socket import SO_LINGER, SOL_SOCKET

import pytest
import uvloop

from shiftbell.lead.member import Peer
from shiftbell.wire.lead import Ask, Grants
from shiftbell_agent.leadership.caller import Caller
from shiftbell_agent.leadership.pair import MAX_PAIR_MESSAGE_BYTES, PAIR_ERRORS, admit, greet
from shiftbell_agent.leadership.port import MAX_STRANGERS, Port
from tests.support.ports import reserved_port
from tests.support.waiting import eventually

LEADER, KEY = "a" * 24, b"k" * 32
ASK = Ask(1000, {"plant/tick": (2, 5000)})


@pytest.fixture
async def port():
    async def answer(leader, ask):
        port.asked.append((leader, ask))
        return Grants(ask.wants)

    port = Port(answer)
    port.asked, port.keys[LEADER] = [], KEY
    await port.open("127.0.0.1", reserved_port())
    yield port
    port.close()


@pytest.fixture
async def dial(port):
    writers = []

    async def dial():
        streams = await asyncio.open_connection(*port.bound)
        writers.append(streams[1])
        return streams

    yield dial
    for writer in writers:
        writer.transport.abort()


async def hung_up(reader):
    with suppress(ConnectionError):
        await reader.read()


@pytest.mark.parametrize(("leader", "key"), [(LEADER, b"x" * 32), ("b" * 24, KEY)])
async def test_a_caller_without_the_pairs_key_gets_nothing(port, dial, leader, key):
    with pytest.raises(PAIR_ERRORS):
        line = await greet(await dial(), leader, key)
        await line.send(ASK)
        await line.receive(Grants)
    assert port.asked == []


async def test_what_a_leader_sent_cannot_be_sent_again(port, dial):
    reader, writer = await dial()
    sent, write = [], writer.write
    writer.write = lambda data: (sent.append(data), write(data))
    line = await greet((reader, writer), LEADER, KEY)
    await line.send(ASK)
    assert await line.receive(Grants) == Grants(ASK.wants)

    write(sent[-1])
    await hung_up(reader)
    reader, writer = await dial()
    writer.write(b"".join(sent))
    await hung_up(reader)
    assert port.asked == [(LEADER, ASK)]


async def test_rubbish_and_oversized_messages_end_the_connection(port, dial):
    for rubbish in (b"GET / HTTP/1.1\r\nHost: x\r\n\r\n", random.Random(1).randbytes(4096)):
        reader, writer = await dial()
        writer.write(rubbish)
        await hung_up(reader)
    reader, writer = await dial()
    await greet((reader, writer), LEADER, KEY)
    writer.write((MAX_PAIR_MESSAGE_BYTES + 1).to_bytes(4))
    await hung_up(reader)
    reader, writer = await dial()
    await (await greet((reader, writer), LEADER, KEY)).send("not an ask")
    await hung_up(reader)
    assert port.asked == []


async def test_idle_strangers_make_room_and_a_leader_finds_a_port_that_was_reopened(port, dial):
    idle = [await dial() for _ in range(MAX_STRANGERS + 1)]
    await hung_up(idle[0][0])

    grants = []
    caller = Caller(LEADER, Peer("b", "{}:{}".format(*port.bound), KEY), grants.append)
    calling = asyncio.create_task(caller.run())
    caller.ask(ASK)
    await eventually(lambda: grants)
    await port.open(*port.bound)
    caller.ask(Ask(2000))
    await eventually(lambda: grants[-1] == Grants())
    calling.cancel()


def test_writing_to_a_connection_that_was_reset_is_an_ordinary_failure():
    """On uvloop, which the agent uses, such a write would by itself raise `RuntimeError`."""

    async def standby(reader, writer):
        _, line = await admit((reader, writer), {LEADER: KEY}.get)
        await line.send(Grants((await line.receive(Ask)).wants))
        writers.append(writer)

    async def leader():
        server = await asyncio.start_server(standby, "127.0.0.1", 0)
        streams = await asyncio.open_connection(*server.sockets[0].getsockname())
        line = await greet(streams, LEADER, KEY)
        await line.send(ASK)
        await line.receive(Grants)
        await eventually(lambda: writers)
        no_linger = struct.pack("ii", 1, 0)
        writers[0].get_extra_info("socket").setsockopt(SOL_SOCKET, SO_LINGER, no_linger)
        writers[0].transport.abort()
        await eventually(streams[1].is_closing)
        server.close()
        with pytest.raises(PAIR_ERRORS):
            await line.send(ASK)

    writers = []
    uvloop.run(leader())
