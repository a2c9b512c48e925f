"""Cannectors' pipelines."""

import re
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import asdict, replace

from shiftbell import variables
from shiftbell.addresses import is_loopback, parse_address
from shiftbell.cron.ticks import cron_trigger
from shiftbell.documents.checks import check_name, check_version
from shiftbell.documents.kinds import DEFAULT_PROJECT
from shiftbell.documents.reading import read_bytes
from shiftbell.documents.source import KeyPath, Section, Source
from shiftbell.errors import InvalidError
from shiftbell.forms import pipeline_spec as spec
from shiftbell.forms.common import name_from, reporting, task_of
from shiftbell.forms.references import REFERENCE
from shiftbell.schedule import Schedule, Webhook
from shiftbell.wording import quoted

_INPUT: KeyPath = ("input",)
_VARIABLE = re.compile(r"\{\{(" + variables.NAME + r")\}\}")
# Cannectors fills these in from records or from state that it keeps.
_TEMPLATE = re.compile(r"\{\{\s*(?:record\b[^}]*|lastRunTimestamp\s*)\}\}")
_CREDENTIALS = {  # what each type needs, and what else it takes
    "bearer": ({"token"}, set()),
    "basic": ({"username", "password"}, set()),
    "api-key": ({"key"}, {"location", "header_name", "param_name"}),
}


class _Document(Section, kw_only=True):
    name: str | None = None
    project: str = DEFAULT_PROJECT
    version: str | None = None
    description: str = ""
    tags: tuple[str, ...] = ()
    input: spec.Input
    filters: tuple[Any, ...] = ()
    output: spec.HttpRequest | None = None


def pipeline_schedule(source: Source) -> Schedule:
    document = source.convert(_Document)
    if document.filters:
        source.complain(("filters",), "filters are not supported. Leave the list empty.")
    _refuse_templates(source, source.data, ())
    for path, part in ((_INPUT, document.input), (("output",), document.output)):
        if isinstance(part, spec.Remote):
            _check_remote(source, part, path)
    values: dict[str, str] = {}
    given = document.input
    fields: dict[str, Any] = {}
    if isinstance(given, spec.WebhookInput):
        # Requests are not ticks: each one runs, on whichever agent was sent it.
        fields = {"webhook": _webhook(source, given), "overlap": "allow", "singleton": False}
        given = replace(given, signature=None)
    else:
        fields["cron"] = _cron(source, given.schedule)
        given = replace(given, schedule=None)
    with reporting(source, _INPUT):
        if isinstance(given, spec.HttpPolling) and given.body:
            given = replace(given, body=_set_aside(given.body, values))
        elif isinstance(given, spec.SoapPolling):
            given = _soap(given, values)
        elif isinstance(given, spec.Database):
            given = _database(source, given, values)
    with reporting(source, ("project",)):
        check_name(document.project)
    with reporting(source, ("version",)):
        if document.version is not None:
            check_version(document.version)
    if (output := document.output) and output.request_mode == "single" and output.batch_size:
        source.complain(("output", "batchSize"), "batchSize needs requestMode: batch.")
    return Schedule(
        name=f"{document.project}/{name_from(document.name or source.file.stem)}",
        version=document.version,
        description=document.description,
        labels={"tags": ", ".join(document.tags)} if document.tags else {},
        task=task_of("pipeline", spec.PipelineSpec(input=given, output=output, values=values)),
        **fields,
    )


def _is_fixed(text: str) -> bool:
    return not (REFERENCE.search(text) or variables.names_in_text(text))


def _refuse_templates(source: Source, value: object, path: KeyPath) -> None:
    if isinstance(value, dict):
        for key, part in value.items():
            _refuse_templates(source, part, (*path, key))
    elif isinstance(value, str) and (found := _TEMPLATE.search(value)):
        source.complain(path, f"The template {quoted(found[0])} is not supported.")


def _cron(source: Source, cron: str | None) -> str | None:
    if cron is not None and not variables.names_in_text(cron):
        with reporting(source, (*_INPUT, "schedule")):
            if REFERENCE.search(cron):
                raise InvalidError("schedule cannot read the environment. Use a {{variable}}.")
            if len(cron.split()) != 5 and not cron.lstrip().startswith("@"):
                raise InvalidError(
                    f"schedule has five fields, such as */15 * * * *, not {quoted(cron)}."
                )
            cron_trigger(cron, "UTC")
    return cron


def _check_remote(source: Source, remote: spec.Remote, at: KeyPath) -> None:
    if _is_fixed(remote.endpoint) and not _is_url(remote.endpoint):
        source.complain((*at, "endpoint"), "endpoint must be an http:// or https:// address.")
    if not (authentication := remote.authentication):
        return
    needed, optional = _CREDENTIALS[authentication.type]
    given = {key for key, value in asdict(authentication.credentials).items() if value is not None}
    path, kind = (*at, "authentication", "credentials"), authentication.type
    for key in sorted(needed - given):
        source.complain(path, f"{kind} authentication needs credentials.{key}.")
    for key in sorted(given - needed - optional):
        key = key.replace("_name", "Name")
        source.complain((*path, key), f"{kind} authentication takes no {key}.")
    in_query = authentication.credentials.location == "query"
    if "param_name" in given and not in_query:
        source.complain((*path, "paramName"), "paramName needs location: query.")
    if "header_name" in given and in_query:
        source.complain((*path, "headerName"), "headerName needs location: header.")


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _webhook(source: Source, given: spec.WebhookInput) -> Webhook:
    if not given.path.startswith("/") or "?" in given.path or REFERENCE.search(given.path):
        source.complain((*_INPUT, "path"), "path must be a plain path, such as /orders.")
    if given.signature:
        for key in ("header", "secret"):
            if not getattr(given.signature, key):
                source.complain((*_INPUT, "signature", key), f"signature.{key} is empty.")
    with reporting(source, path := (*_INPUT, "listenAddress")):
        address = given.listen_address
        is_open = _is_fixed(address) and not is_loopback(parse_address(address)[0])
        if is_open and not given.signature:
            source.note(path, "Anyone who can reach this address can post. Add a signature.")
    signature = (given.signature.header, given.signature.secret) if given.signature else ()
    return Webhook(given.listen_address, given.path, *signature)


def _set_aside(code: str, values: dict[str, str]) -> str:
    """Turn each `{{variable}}` into a reference, which the task quotes as it fills it in."""

    def reference(variable: re.Match[str]) -> str:
        name = f"SHIFTBELL_VALUE_{len(values)}"
        values[name] = variable[0]
        return f"${{{name}}}"

    return _VARIABLE.sub(reference, code)


def _soap(given: spec.SoapPolling, values: dict[str, str]) -> spec.SoapPolling:
    from shiftbell.forms.soap import envelope, read_xml

    if not (given.body or given.operation):
        raise InvalidError("soapPolling needs a body, or an operation that takes no arguments.")
    body = _set_aside(given.body or f"<{given.operation}/>", values)
    try:
        read_xml(envelope(given.soap_version, body))
    except ValueError as error:
        raise InvalidError(f"body is not XML that can go inside an envelope: {error}.") from None
    return replace(given, body=body)


def _database(source: Source, given: spec.Database, values: dict[str, str]) -> spec.Database:
    if (given.connection_string is None) == (given.connection_string_ref is None):
        raise InvalidError("Give either connectionString or connectionStringRef.")
    if given.connection_string_ref and _is_fixed(given.connection_string_ref):
        raise InvalidError("connectionStringRef names a variable, such as ${DATABASE_URL}.")
    if (given.query is None) == (given.query_file is None):
        raise InvalidError("Give either query or queryFile.")
    query = given.query or ""
    if given.query_file is not None:  # read now, so that the query travels with the schedule
        file = source.file.parent / given.query_file
        source.depends_on.append(file)
        try:
            query = read_bytes(file).decode("utf-8-sig")
        except ValueError as error:
            raise InvalidError(f"queryFile {file}: {error}") from None
        _refuse_templates(source, query, (*_INPUT, "queryFile"))
    if not query.strip():
        raise InvalidError("The query is empty.")
    return replace(given, query=_set_aside(query, values), query_file=None)
