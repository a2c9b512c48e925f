"""HTTP requests for routes and pipelines. Every failure is an error that names the request."""

import re
from collections.abc import Callable, Mapping
from typing import IO, NamedTuple, Self

import aiohttp
from yarl import URL

from shiftbell.errors import ShiftbellError, TooLargeError, UnavailableError
from shiftbell.proxies import proxy_for
from shiftbell.times import SECOND, Millis
from shiftbell.version import VERSION
from shiftbell_agent.tasks.limits import MAX_BODY_BYTES, MAX_BODY_WORDS

_EXCERPT_LENGTH = 200


class Answer(NamedTuple):
    request: str  # the method and address, without the parts that may hold credentials
    status: int
    reason: str
    headers: Mapping[str, str]
    body: bytes
    charset: str

    def text(self) -> str:
        try:
            return self.body.decode(self.charset, "replace")
        except LookupError:
            raise ShiftbellError(
                f"{self.request} answered in the unknown charset {self.charset!r}."
            ) from None

    def summary(self, mask: Callable[[str], str] = str) -> str:
        text = mask(self.body.decode(errors="replace"))
        excerpt = " ".join(text[: 10 * _EXCERPT_LENGTH].split())[:_EXCERPT_LENGTH]
        status = f"{self.request} answered {self.status} {self.reason}".rstrip()
        return f"{status}: {excerpt}" if excerpt else f"{status}."


def _without_credentials(address: str) -> str:
    return re.sub(r"(^|//)[^/]*@", r"\1", address.partition("?")[0], count=1)


def parse_url(text: str, shown_as: str | None = None) -> URL:
    try:
        url = URL(text)
    except ValueError as error:
        raise ShiftbellError(f"An address is not valid: {error}.") from None
    if url.scheme not in ("http", "https") or not url.host:
        shown = _without_credentials(shown_as or text)
        raise ShiftbellError(f"{shown!r} is not an http:// or https:// address.")
    return url


class Client:
    """Redirects are not followed: they would turn a POST into a GET and pass credentials on."""

    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            headers={"User-Agent": f"shiftbell/{VERSION}"},
            cookie_jar=aiohttp.CookieJar(unsafe=True),
            skip_auto_headers=["Content-Type"],
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def send(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: bytes | IO[bytes] | None,
        timeout: Millis,
        shown_as: str | None = None,
    ) -> Answer:
        request = f"{method} {_without_credentials(shown_as or url.human_repr())}"
        try:
            async with self._session.request(
                method,
                url,
                headers=headers,
                data=body,
                allow_redirects=False,
                proxy=proxy_for(url),
                timeout=aiohttp.ClientTimeout(total=timeout / SECOND),
            ) as response:
                return Answer(
                    request,
                    response.status,
                    response.reason or "",
                    response.headers,
                    await _read(response, request),
                    response.charset or "utf-8",
                )
        except TimeoutError:
            raise UnavailableError(f"{request} had no answer within {timeout} ms.") from None
        except aiohttp.ClientConnectorCertificateError as error:
            reason = str(getattr(error.certificate_error, "verify_message", error)).rstrip(".")
            raise UnavailableError(
                f"{request} failed. The server's certificate is not trusted: {reason}. "
                "For a private authority, set SSL_CERT_FILE."
            ) from None
        except aiohttp.ClientResponseError as error:  # its own text has the whole address
            raise UnavailableError(f"{request} failed: {error.message}") from None
        except (aiohttp.ClientError, ValueError) as error:
            cause = str(error).replace(str(url), "the address")
            raise UnavailableError(f"{request} failed: {cause}") from None


async def _read(response: aiohttp.ClientResponse, request: str) -> bytes:
    body = bytearray()
    async for piece in response.content.iter_any():
        body += piece
        if len(body) > MAX_BODY_BYTES:
            raise TooLargeError(f"{request} answered with more than {MAX_BODY_WORDS}.")
    return bytes(body)
