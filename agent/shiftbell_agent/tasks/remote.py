"""A pipeline's HTTP endpoint, with its headers and credentials filled in from the environment."""

import os
from base64 import b64encode
from collections.abc import Mapping
from typing import IO

from multidict import CIMultiDict

from shiftbell.errors import ShiftbellError
from shiftbell.forms.pipeline_spec import Authentication, Remote
from shiftbell.forms.references import REFERENCE, expand
from shiftbell_agent.tasks.http import Answer, Client, parse_url


class Endpoint:
    def __init__(
        self,
        client: Client,
        remote: Remote,
        headers: Mapping[str, str],
        query: Mapping[str, str] = {},
    ) -> None:
        self._client = client
        self._timeout = remote.timeout_ms
        # Errors give the address as it was written, since a value in its path may be a secret.
        self._shown = remote.endpoint
        self._url = parse_url(_filled(remote.endpoint), self._shown).update_query(
            {name: _filled(value) for name, value in query.items()}
        )
        self.headers = CIMultiDict({name: _filled(value) for name, value in headers.items()})
        # A server may repeat in its error what it was sent, and errors are kept in records.
        sent = " ".join([remote.endpoint, *query.values(), *headers.values()])
        self._secrets = [os.environ[name] for name in REFERENCE.findall(sent)]
        if remote.authentication:
            self._authenticate(remote.authentication)

    def _authenticate(self, authentication: Authentication) -> None:
        given = authentication.credentials
        secret = _filled(given.token or given.password or given.key or "")
        self._secrets.append(secret)
        if authentication.type == "bearer":
            self.headers["Authorization"] = f"Bearer {secret}"
        elif authentication.type == "basic":
            pair = b64encode(f"{_filled(given.username or '')}:{secret}".encode()).decode()
            self._secrets.append(pair)
            self.headers["Authorization"] = f"Basic {pair}"
        elif given.location == "query":
            self._url = self._url.update_query({given.param_name or "api_key": secret})
        else:
            self.headers[given.header_name or "X-API-Key"] = secret

    async def send(self, method: str, body: bytes | IO[bytes] | None) -> Answer:
        return await self._client.send(
            method, self._url, self.headers, body, self._timeout, self._shown
        )

    def failure(self, answer: Answer) -> ShiftbellError:
        return ShiftbellError(answer.summary(self.masked))

    def masked(self, text: str) -> str:
        for secret in sorted(filter(None, self._secrets), key=len, reverse=True):
            text = text.replace(secret, "***")
        return text


def _filled(text: str) -> str:
    return expand(text, os.environ)
