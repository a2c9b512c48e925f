"""`${NAME}` in a pipeline, which reads the environment of the host that runs it."""

import re
from collections.abc import Callable, Mapping

from shiftbell.errors import InvalidError

REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")


def expand(text: str, environment: Mapping[str, str], quote: Callable[[str], str] = str) -> str:
    def value(reference: re.Match[str]) -> str:
        if reference[1] not in environment:
            raise InvalidError(f"The environment variable {reference[1]} is not set.")
        return quote(environment[reference[1]])

    return REFERENCE.sub(value, text)
