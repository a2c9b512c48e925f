"""Sends typed requests to a hub, and turns whatever goes wrong into a plain error."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import aclosing, asynccontextmanager
from typing import Any, Concatenate, Self

import aiohttp
import msgspec
from yarl import URL

from shiftbell.addresses import is_loopback
from shiftbell.api.base import KEEPALIVE_SECONDS, PREFIX, Call, Failure, Feed, Request
from shiftbell.errors import InvalidError, ShiftbellError, UnavailableError
from shiftbell.proxies import proxy_for

_TOKEN = re.compile(r"(?P<secret>[\w-]+)(\.(?P<pin>[0-9a-f]{64}))?", re.ASCII)
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=4 * KEEPALIVE_SECONDS)
_MAX_LINE = 256 * 2**20


class Transport:
    def __init__(self, url: str, token: str) -> None:
        self.url = _checked(url)
        parts = _TOKEN.fullmatch(token.strip("\ufeff \t\r\n"))
        if parts is None:
            raise InvalidError("That is not a Shiftbell token. Was all of it copied?")
        self.headers = {"Authorization": f"Bearer {parts['secret']}"}
        # A fingerprint is checked without dates, so it also works on a clock that says 1970.
        self.tls = aiohttp.Fingerprint(bytes.fromhex(parts["pin"])) if parts["pin"] else True
        # Loopback never goes by way of a proxy, which would see the token in the clear.
        address = URL(self.url)
        self.proxy = None if is_loopback(address.host or "") else proxy_for(address)
        self._session: aiohttp.ClientSession | None = None

    @property
    def session(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(timeout=_TIMEOUT, proxy=self.proxy)
        return self._session

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def call[Answer](self, request: Call[Answer]) -> Answer:
        async with self._send(request) as response:
            answer: Answer = msgspec.json.decode(await response.read(), type=request.answer_type())
            return answer

    async def batches[Item](self, request: Feed[Item]) -> AsyncGenerator[list[Item]]:
        """A feed's items as they arrive together, which is cheaper than one at a time."""
        decoder = msgspec.json.Decoder(list[request.answer_type()] | Failure)  # type: ignore[misc]
        async with self._send(request) as response:
            while line := await response.content.readline(max_line_length=_MAX_LINE):
                batch = decoder.decode(line)
                if isinstance(batch, Failure):
                    raise error_for(batch)
                if batch:
                    yield batch

    @asynccontextmanager
    async def _send(self, request: Request) -> AsyncIterator[aiohttp.ClientResponse]:
        verb, path, _ = request.route
        body = _body(request)  # also of a GET, whose query would drop what is not text
        try:
            async with self.session.request(
                verb,
                self.url + PREFIX + path,
                params=_query(request) if verb == "GET" else None,
                data=body if verb == "POST" else None,
                headers=self.headers,
                ssl=self.tls,
                allow_redirects=False,
            ) as response:
                if response.status != 200:
                    raise await self._refusal(response)
                yield response
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
            raise self.unreachable(error) from None

    async def _refusal(self, response: aiohttp.ClientResponse) -> ShiftbellError:
        try:
            return error_for(msgspec.json.decode(await response.read(), type=Failure))
        except msgspec.DecodeError:
            return UnavailableError(
                f"{self.url} answered {response.status} {response.reason}, and not as a hub does."
            )

    def unreachable(self, error: Exception) -> UnavailableError:
        """Say why in words. The error's own repr may hold the token."""
        match error:
            case aiohttp.ServerFingerprintMismatch():
                why = "its certificate is not the one that the token names"
            case aiohttp.ClientConnectorCertificateError():
                why = f"its certificate is not trusted ({error.certificate_error})"
            case aiohttp.ClientHttpProxyError():
                why = f"the proxy answered {error.status} {error.message}"
            case aiohttp.ClientProxyConnectionError():
                why = f"the proxy {error.host}:{error.port} does not answer"
            case aiohttp.ClientConnectorSSLError():
                why = "it does not speak TLS (on loopback, a hub's address starts with http://)"
            case aiohttp.ClientConnectorError():
                why = error.os_error.strerror or str(error.os_error) or "the connection was cut"
            case aiohttp.ServerDisconnectedError() if self.url.startswith("http:"):
                why = "it hung up (off loopback, a hub's address starts with https://)"
            case aiohttp.ClientPayloadError():
                why = "the answer broke off"
            case TimeoutError():
                why = "it did not answer in time"
            case msgspec.DecodeError():
                why = f"the answer is not a hub's ({error})"
            case _:
                why = str(error)
        return UnavailableError(f"Cannot reach the hub at {self.url}: {why}.")


def error_for(failure: Failure) -> ShiftbellError:
    kinds = {k.status: k for k in ShiftbellError.__subclasses__() if "status" in vars(k)}
    return kinds.get(failure.status, ShiftbellError)(failure.error)


def method[**P, Answer](
    make: Callable[P, Call[Answer]],
) -> Callable[Concatenate[Transport, P], Coroutine[Any, Any, Answer]]:
    """A client method that takes the request's fields."""

    async def call(self: Transport, /, *args: P.args, **kwargs: P.kwargs) -> Answer:
        return await self.call(make(*args, **kwargs))

    call.__doc__ = make.__doc__
    return call


def feed[**P, Item](
    make: Callable[P, Feed[Item]],
) -> Callable[Concatenate[Transport, P], AsyncGenerator[Item]]:
    """A client method that takes the request's fields and yields its items."""

    async def items(self: Transport, /, *args: P.args, **kwargs: P.kwargs) -> AsyncGenerator[Item]:
        async with aclosing(self.batches(make(*args, **kwargs))) as batches:
            async for batch in batches:
                for item in batch:
                    yield item

    items.__doc__ = make.__doc__
    return items


def _checked(text: str) -> str:
    try:
        url = URL(text.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise InvalidError(f"{text!r} is not a hub's address. Write it as https://HOST:8470.")
    if url.user or url.password:
        raise InvalidError("A hub's address takes no user or password. The token says who you are.")
    if url.scheme == "http" and not is_loopback(url.host):
        raise InvalidError(f"{url} would send the token in the clear. Use https://.")
    return str(url.with_query(None).with_fragment(None)).rstrip("/")


def _query(request: Request) -> list[tuple[str, str]]:
    return [
        (name, str(item).lower() if isinstance(item, bool) else str(item))
        for name, value in msgspec.to_builtins(request).items()
        for item in (value if isinstance(value, list | tuple) else [value])
        if item is not None
    ]


def _body(request: Request) -> aiohttp.BytesPayload:
    try:
        return aiohttp.BytesPayload(msgspec.json.encode(request), content_type="application/json")
    except UnicodeEncodeError:
        raise InvalidError("A name or a value is not UTF-8 text.") from None
