"""The parts of a pipeline, under Cannectors' names. Files and tasks share these types."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

DEFAULT_TIMEOUT = 30_000

type Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
type Positive = Annotated[int, Meta(ge=1)]
type Status = Annotated[int, Meta(ge=100, le=599)]


class Part(
    Struct,
    frozen=True,
    kw_only=True,
    omit_defaults=True,
    rename="camel",
    forbid_unknown_fields=True,
):
    pass


class Credentials(Part, frozen=True, kw_only=True):
    token: str | None = None
    username: str | None = None
    password: str | None = None
    key: str | None = None
    location: Literal["header", "query"] | None = None
    header_name: str | None = None
    param_name: str | None = None


class Authentication(Part, frozen=True, kw_only=True):
    type: Literal["bearer", "basic", "api-key"]
    credentials: Credentials


class Remote(Part, frozen=True, kw_only=True):
    endpoint: str
    authentication: Authentication | None = None
    timeout_ms: Positive = DEFAULT_TIMEOUT


class HttpPolling(Remote, frozen=True, kw_only=True, tag="httpPolling"):
    schedule: str | None = None
    method: Method = "GET"
    headers: dict[str, str] = {}
    query_params: dict[str, str] = {}
    body: str | None = None
    data_field: str | None = None


class SoapPolling(Remote, frozen=True, kw_only=True, tag="soapPolling"):
    schedule: str | None = None
    soap_version: Literal["1.1", "1.2"] = "1.1"
    soap_action: str = ""
    operation: str | None = None
    body: str | None = None
    http_headers: dict[str, str] = {}
    data_field: str | None = None


class Database(Part, frozen=True, kw_only=True, tag="database"):
    schedule: str | None = None
    driver: Literal["sqlite", "postgres"] | None = None
    connection_string: str | None = None
    connection_string_ref: str | None = None
    query: str | None = None
    query_file: str | None = None


class Signature(Part, frozen=True, kw_only=True):
    type: Literal["hmac-sha256"]
    header: str
    secret: str


class WebhookInput(Part, frozen=True, kw_only=True, tag="webhook"):
    path: str
    listen_address: str = "127.0.0.1:8080"
    data_field: str | None = None
    signature: Signature | None = None


class Success(Part, frozen=True, kw_only=True):
    status_codes: tuple[Status, ...] = (200, 201, 202, 204)


class HttpRequest(Remote, frozen=True, kw_only=True):
    type: Literal["httpRequest"]
    method: Method = "POST"
    headers: dict[str, str] = {}
    request_mode: Literal["batch", "single"] = "batch"
    batch_size: Positive | None = None
    success: Success = Success()


type Input = HttpPolling | SoapPolling | Database | WebhookInput


class PipelineSpec(Part, frozen=True, kw_only=True):
    input: Input
    output: HttpRequest | None = None
    # Variables that go into SQL, XML or JSON wait here, so that they are quoted on their way in.
    values: dict[str, str] = {}
