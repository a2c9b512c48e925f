"""Passes one message through a route's steps, with the meaning that Camel gives them."""

import os
import sys
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, assert_never
from urllib.parse import parse_qsl

import msgspec
from multidict import CIMultiDict

from shiftbell.errors import NotFoundError, ShiftbellError, TooLargeError
from shiftbell.forms import route_spec as spec
from shiftbell.times import MINUTE
from shiftbell_agent.tasks.execute import run_program
from shiftbell_agent.tasks.limits import MAX_BODY_BYTES, MAX_BODY_WORDS, MAX_DIRECT_DEPTH

if TYPE_CHECKING:
    from shiftbell_agent.tasks.http import Client

HTTP_TIMEOUT = 3 * MINUTE

# These describe one connection or one encoding of a body, so they stay behind.
_UNSENT_HEADERS = frozenset({
    "cache-control", "connection", "content-length", "date", "host", "keep-alive", "pragma",
    "trailer", "transfer-encoding", "upgrade", "via", "warning",
})  # fmt: skip
_UNKEPT_HEADERS = frozenset({"content-encoding", "set-cookie"})


class _StepError(ShiftbellError):
    """A failure that already names its route."""


async def run_route(raw_spec: dict[str, Any]) -> None:
    routes = msgspec.convert(raw_spec, spec.RouteSpec)
    async with AsyncExitStack() as resources:
        exchange = Exchange(routes.direct, resources)
        endpoint = os.environ.get("SHIFTBELL_ENDPOINT", "").removeprefix("direct:").lstrip("/")
        if not endpoint or (endpoint == "schedule" and endpoint not in routes.direct):
            await exchange.follow(routes.start)
        else:
            await exchange.follow(exchange.direct_route(endpoint))


class Exchange:
    """The message, and what it needs on its way."""

    def __init__(self, direct: dict[str, spec.Route], resources: AsyncExitStack) -> None:
        self._direct = direct
        self._resources = resources
        self._client: Client | None = None
        self._path: list[spec.Route] = []
        self._body: bytes | None = None
        self._headers: CIMultiDict[str] = CIMultiDict()

    def direct_route(self, name: str) -> spec.Route:
        if name not in self._direct:
            known = ", ".join(f"direct:{each}" for each in self._direct) or "none"
            raise NotFoundError(f"No route starts from direct:{name}. Direct routes: {known}.")
        return self._direct[name]

    async def follow(self, route: spec.Route) -> None:
        if len(self._path) > MAX_DIRECT_DEPTH:
            raise TooLargeError(f"direct: calls nest more than {MAX_DIRECT_DEPTH} deep.")
        self._path.append(route)
        try:
            for step in route.steps:
                await self._take(step)
        except _StepError:
            raise
        except ShiftbellError as error:
            raise _StepError(f"{self._prefix()}{error}") from None
        self._path.pop()

    async def _take(self, step: spec.Step) -> None:
        match step:
            case spec.Log():
                self._log(step.level, self._render(step.message))
            case spec.LogMessage():
                self._log(step.level, f"{step.category}: Exchange[{self._summary(step)}]")
            case spec.SetBody(value=[spec.Field(header=None)]):
                pass  # keeps a body that is absent or not text as it is
            case spec.SetBody():
                self._body = self._render(step.value).encode()
            case spec.SetHeader():
                self._headers[step.name] = self._render(step.value)
            case spec.Direct():
                await self.follow(self.direct_route(step.name))
            case spec.Http():
                await self._request(step)
            case spec.Exec():
                await self._execute(step)
            case _:
                assert_never(step)

    def _body_text(self) -> str:
        return (self._body or b"").decode(errors="replace")

    def _render(self, text: spec.Text) -> str:
        rendered = "".join(part if isinstance(part, str) else self._read(part) for part in text)
        if len(rendered) > MAX_BODY_BYTES:
            raise TooLargeError(f"An expression gave more than {MAX_BODY_WORDS}.")
        return rendered

    def _read(self, field: spec.Field) -> str:
        return self._body_text() if field.header is None else self._headers.get(field.header, "")

    def _summary(self, step: spec.LogMessage) -> str:
        shown = []
        if step.show_headers:
            pairs = ", ".join(f"{name}={value}" for name, value in sorted(self._headers.items()))
            shown.append(f"Headers: {{{pairs}}}")
        if step.show_body:
            shown.append(f"Body: {'[Body is null]' if self._body is None else self._body_text()}")
        return ", ".join(shown)

    def _prefix(self) -> str:
        return f"[{self._path[-1].id}] [{os.environ.get('SHIFTBELL_AGENT', 'local')}] "

    def _log(self, level: spec.Level, text: str) -> None:
        if level not in ("INFO", "WARN", "ERROR"):
            return
        stream = sys.stdout if level == "INFO" else sys.stderr
        prefix = self._prefix() if level == "INFO" else f"{self._prefix()}{level} "
        lines = "".join(f"{prefix}{line}\n" for line in text.splitlines() or [""])
        stream.buffer.write(lines.encode(errors="replace"))
        stream.buffer.flush()

    async def _request(self, step: spec.Http) -> None:
        from shiftbell_agent.tasks.http import Client, parse_url

        self._client = self._client or await self._resources.enter_async_context(Client())
        url = parse_url(step.url).extend_query(step.query)
        if path := self._headers.get("CamelHttpPath"):
            url = url.with_path(f"{url.path.rstrip('/')}/{path.lstrip('/')}", keep_query=True)
        if query := self._headers.get("CamelHttpQuery"):
            url = url.with_query(parse_qsl(query, keep_blank_values=True))
        usual_method = "GET" if url.query_string or self._body is None else "POST"
        method = (step.method or self._headers.get("CamelHttpMethod") or usual_method).upper()
        headers = {
            name: value
            for name, value in self._headers.items()
            if not _is_camels(name) and name.lower() not in _UNSENT_HEADERS
        }
        body = self._body if method in ("POST", "PUT", "PATCH") else None
        answer = await self._client.send(method, url, headers, body, HTTP_TIMEOUT)
        if step.fail_on_error and answer.status >= 300:
            raise ShiftbellError(answer.summary())
        self._body = answer.body or None
        for name, value in answer.headers.items():
            if not _is_camels(name) and name.lower() not in _UNKEPT_HEADERS:
                self._headers[name] = value
        if answer.charset.lower() != "utf-8":  # inside a route, all text is UTF-8
            self._body = answer.text().encode()
            media_type = self._headers["Content-Type"].partition(";")[0]
            self._headers["Content-Type"] = f"{media_type}; charset=utf-8"
        self._headers["CamelHttpResponseCode"] = str(answer.status)
        self._headers["CamelHttpResponseText"] = answer.reason

    async def _execute(self, step: spec.Exec) -> None:
        output, code = await run_program(step, self._body or b"")
        ending = f"exec:{step.exec} exited with {code}."
        if step.exit_values and code not in step.exit_values:
            raise ShiftbellError(ending)
        if code and not step.exit_values:
            self._log("WARN", f"{ending} Set exitValues=0 to make that fail the run.")
        self._body = output or None
        self._headers["CamelExecExitValue"] = str(code)


def _is_camels(header: str) -> bool:
    return header.lower().startswith(("camel", "org.apache.camel"))
