"""What a check found."""

from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True):
    check: str
    verdict: Literal["ok", "warning", "problem"]
    message: str
    fix: str | None = None
