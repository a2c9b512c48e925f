"""What the client makes of bad addresses, odd text and its surroundings."""

import asyncio

import pytest

from shiftbell.errors import InvalidError, UnavailableError
from shiftbell_hubclient import HubClient, transport
from shiftbell_hubclient.dialer import Dialer
from tests.support.ports import reserved_port


@pytest.fixture
def database():
    return None


@pytest.mark.parametrize("url", ["hub:8470", "https://", "https://me:secret@127.0.0.1", "http://["])
def test_what_is_not_a_hubs_address_is_refused(url):
    with pytest.raises(InvalidError, match="hub's address"):
        HubClient(url, "sb_token")


async def test_tls_to_a_plain_hub_is_explained(hub, admin_token):
    async with HubClient(hub.url.replace("http:", "https:"), admin_token) as client:
        with pytest.raises(UnavailableError, match="starts with http://"):
            await client.who_am_i()


async def test_bytes_that_are_not_text_are_refused_and_never_dropped(client):
    with pytest.raises(InvalidError, match="not UTF-8"):
        await client.set_variable("plant/name", "\udcff", "devtest")
    with pytest.raises(InvalidError, match="not UTF-8"):
        await anext(client.logs(query="\udcff"))


async def test_commands_and_agents_use_the_proxy_whatever_netrc_holds(tmp_path, monkeypatch):
    asked = []

    async def refuse(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 403 Not on this shift\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    # Tests stay on loopback, so the client is told that this address is not.
    monkeypatch.setattr(transport, "is_loopback", lambda host: False)
    (tmp_path / "netrc").write_text("default login anonymous password guest\n")
    url = f"https://127.0.0.1:{reserved_port()}"
    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv("https_proxy", f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        async with HubClient(url, "sb_token") as client, Dialer(url, "sb_token") as dialer:
            with pytest.raises(UnavailableError, match="the proxy answered 403"):
                await client.who_am_i()
            with pytest.raises(UnavailableError, match="the proxy answered 403"):
                async with dialer.dial(patience=90):
                    pass
    assert [head.split()[0] for head in asked] == [b"CONNECT"] * 2
    assert not any(b"sb_token" in head for head in asked)
