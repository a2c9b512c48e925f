"""Addresses to listen on, and those that a hub is given.

Every command loads this, so what only some need is imported late.
"""

import re

from shiftbell.errors import InvalidError


def is_loopback(host: str) -> bool:
    import ipaddress

    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def parse_address(text: str) -> tuple[str, int]:
    """`HOST:PORT` or `[::1]:PORT`. With no host, as in `:8470`, it means every interface."""
    from urllib.parse import urlsplit

    try:
        parts = urlsplit(f"//{text.strip()}")
        if parts.port is not None and not parts.path:
            return parts.hostname or "0.0.0.0", parts.port
    except ValueError:
        pass
    raise InvalidError(f"{text!r} is not an address. Write HOST:PORT, such as 127.0.0.1:8470.")


def check_public_url(text: str) -> str:
    if not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", text, re.IGNORECASE):
        raise InvalidError(f"{text!r} is not a web address. Write it as https://HOST:8470.")
    return text


def check_database_url(text: str) -> str:
    """The message leaves the text out, as it may hold a password."""
    if not text.startswith(("postgresql://", "postgres://")):
        raise InvalidError("A database is named by a postgresql:// URL. Leave it out for SQLite.")
    return text


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
