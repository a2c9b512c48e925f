"""What to say of a schedule that nobody has heard of."""

from collections.abc import Collection

from shiftbell.errors import NotFoundError
from shiftbell.wording import nearest, quoted


def no_such_schedule(name: str, known: Collection[str], where: str) -> NotFoundError:
    without_project = (each for each in sorted(known) if each.endswith(f"/{name}"))
    meant = next(without_project, None) or nearest(name, known)
    hint = f"Did you mean {meant}?" if meant else "`shiftbell status` lists them."
    return NotFoundError(f"There is no schedule {quoted(name)} {where}. {hint}")
