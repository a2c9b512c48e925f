"""The one exception tree. The CLI prints any of these as a message, with no traceback."""

from typing import ClassVar


class ShiftbellError(Exception):
    exit_code: ClassVar[int] = 1
    status: ClassVar[int] = 500


class InvalidError(ShiftbellError, ValueError):
    """Bad usage or bad input."""

    exit_code = 2
    status = 400


class UnauthenticatedError(ShiftbellError):
    """The token is missing, unknown, expired or revoked."""

    status = 401


class ForbiddenError(ShiftbellError):
    """The token's role or environment does not allow this."""

    status = 403


class NotFoundError(ShiftbellError):
    status = 404


class ConflictError(ShiftbellError):
    """The request is well formed, but the present state rules it out."""

    status = 409


class TooLargeError(ShiftbellError):
    status = 413


class TooOftenError(ShiftbellError):
    status = 429


class UnavailableError(ShiftbellError):
    """The hub, its database or an agent cannot be reached. Trying again may work."""

    status = 503
