"""Addresses to listen on."""

import ipaddress
from urllib.parse import urlsplit

from shiftbell.errors import InvalidError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def parse_address(text: str) -> tuple[str, int]:
    """`HOST:PORT` or `[::1]:PORT`. With no host, as in `:8470`, it means every interface."""
    try:
        parts = urlsplit(f"//{text.strip()}")
        if parts.port is not None and not parts.path:
            return parts.hostname or "0.0.0.0", parts.port
    except ValueError:
        pass
    raise InvalidError(f"{text!r} is not an address. Write HOST:PORT, such as 127.0.0.1:8470.")


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
