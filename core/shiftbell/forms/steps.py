"""The steps of a route."""

import re
from collections.abc import Callable
from typing import Any

from shiftbell.errors import InvalidError
from shiftbell.forms import route_spec as spec
from shiftbell.forms.camel import (
    Endpoint,
    camel_case,
    choose,
    endpoint_of,
    fields_of,
    outside,
    simple,
    split_arguments,
    text_of,
)

_LEVELS: tuple[spec.Level, ...] = ("TRACE", "DEBUG", "INFO", "WARN", "ERROR", "OFF")
_LANGUAGES = ("constant", "simple")
_STEERING_HEADER = re.compile(r"Camel(Http|Exec)\w*", re.IGNORECASE)
_STEERING_HEADERS = ("CamelHttpMethod", "CamelHttpPath", "CamelHttpQuery")

_HTTP_OPTIONS = ("httpMethod", "throwExceptionOnFailure")
# Camel sends unknown options to the server as the query. These are its own, and must not go out.
_CAMELS_HTTP_OPTION = re.compile(
    r"""auth(Method|MethodPriority|Username|Password|Domain|Host|BearerToken|enticationPreemptive)
    | proxy(Auth\w+|Host|Port) | oauth2\w+ | http(Client|Connection)\b.* | httpClientConfigurer
    | (connect|connectionRequest|response|so|socket)Timeout | \w+WithBody | \w+Headers
    | bridgeEndpoint | okStatusCodeRange | followRedirects | connectionClose | disableStreamCache
    | ignoreResponseBody | clearExpiredCookies | cookie(Handler|Store) | customHostHeader
    | preserveHostHeader | sslContextParameters | x509HostnameVerifier | transferException
    | headerFilterStrategy | useSystemProperties | lazyStartProducer | userAgent | httpUri
    | maxTotalConnections | connectionsPerRoute | logHttpActivity | multipartUpload\w*""",
    re.VERBOSE,
)


def read_step(node: object) -> spec.Step:
    if not isinstance(node, dict) or len(node) != 1:
        raise InvalidError(
            "A step is one key, such as `- log: hello`. Indent its settings beneath that key."
        )
    [(key, settings)] = node.items()
    if camel_case(key) not in _STEPS:
        raise outside("step", key, _STEPS)
    return _STEPS[camel_case(key)](settings)


def _log(node: object) -> spec.Step:
    fields = fields_of(node, "log", "message", "loggingLevel", short="message")
    level = text_of({"loggingLevel": "INFO"} | fields, "loggingLevel")
    return spec.Log(simple(text_of(fields, "message")), choose("loggingLevel", level, _LEVELS))


def _set_body(node: object) -> spec.Step:
    return spec.SetBody(_value(fields_of(node, "setBody", *_LANGUAGES, "expression")))


def _set_header(node: object) -> spec.Step:
    fields = fields_of(node, "setHeader", "name", *_LANGUAGES, "expression")
    name = text_of(fields, "name")
    if _STEERING_HEADER.fullmatch(name):
        name = choose("header", name, _STEERING_HEADERS)
    return spec.SetHeader(name, _value(fields))


def _value(fields: dict[str, Any]) -> spec.Text:
    given = [key for key in (*_LANGUAGES, "expression") if key in fields]
    if len(given) != 1:
        raise InvalidError("Give the value once, as constant or as simple.")
    [language] = given
    if language == "expression":
        return _value(fields_of(fields[language], language, *_LANGUAGES))
    settings = fields_of(fields[language] or "", language, "expression", short="expression")
    text = text_of(settings, "expression").strip()
    return simple(text) if language == "simple" else [text]


def _to(node: object) -> spec.Step:
    endpoint = endpoint_of(fields_of(node, "to", "uri", "parameters", short="uri"))
    if not endpoint.scheme:  # a variable never chooses the component, so it cannot start a program
        return _http(endpoint)
    if endpoint.scheme not in _COMPONENTS:
        raise outside("component", endpoint.scheme, _COMPONENTS)
    return _COMPONENTS[endpoint.scheme](endpoint)


def _http(endpoint: Endpoint) -> spec.Step:
    if not endpoint.path:
        raise InvalidError(f"{endpoint.scheme}: needs a host.")
    if re.search(r"\$\{(?!\{)", f"{endpoint.path} {endpoint.options}"):
        raise InvalidError(
            "An expression is not filled in here. Set CamelHttpPath or CamelHttpQuery instead."
        )
    query = [(name, value) for name, value in endpoint.options if name not in _HTTP_OPTIONS]
    for name, _ in query:
        if _CAMELS_HTTP_OPTION.fullmatch(name):
            raise outside("http: option", name, _HTTP_OPTIONS)
    return spec.Http(
        f"{endpoint.scheme}://{endpoint.path}" if endpoint.scheme else endpoint.path,
        query,
        endpoint.choice("httpMethod", spec.HTTP_METHODS),
        endpoint.flag("throwExceptionOnFailure", True),
    )


def _direct(endpoint: Endpoint) -> spec.Step:
    endpoint.allow("name")
    return spec.Direct(endpoint.name("name"))


def _log_message(endpoint: Endpoint) -> spec.Step:
    endpoint.allow("loggerName", "level", "showBody", "showHeaders")
    return spec.LogMessage(
        endpoint.name("loggerName"),
        endpoint.choice("level", _LEVELS) or "INFO",
        endpoint.flag("showBody", True),
        endpoint.flag("showHeaders", False),
    )


def _exec(endpoint: Endpoint) -> spec.Step:
    endpoint.allow("executable", "args", "workingDir", "timeout", "exitValues")
    return spec.Exec(
        endpoint.name("executable"),
        split_arguments(endpoint.get("args") or ""),
        endpoint.get("workingDir"),
        endpoint.span("timeout") or None,
        endpoint.numbers("exitValues"),
    )


_STEPS: dict[str, Callable[[object], spec.Step]] = {
    "to": _to,
    "log": _log,
    "setBody": _set_body,
    "setHeader": _set_header,
}
_COMPONENTS: dict[str, Callable[[Endpoint], spec.Step]] = {
    "http": _http,
    "https": _http,
    "direct": _direct,
    "log": _log_message,
    "exec": _exec,
}
