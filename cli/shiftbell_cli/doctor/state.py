"""The state folder, and what the other checks need from the store in it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from shiftbell.errors import NotFoundError
from shiftbell.lead.seat import Seat
from shiftbell.wire.assignments import Assignment
from shiftbell.wording import counted
from shiftbell_agent import assignments
from shiftbell_agent.books import decode_all
from shiftbell_agent.leadership import listener
from shiftbell_agent.secret_files import SecretFiles
from shiftbell_agent.store import StoreError, StoreView, schema
from shiftbell_cli.doctor.finding import Finding
from shiftbell_cli.doctor.host import nearest_existing

_AFTER_DAMAGE = "Check the disk, and restart the agent. It keeps what can be read, and carries on."


@dataclass(frozen=True)
class Kept:
    agent_is_running: bool = False
    deployed: list[Assignment] = field(default_factory=list)
    secrets: dict[str, str] = field(default_factory=dict)
    seats: list[Seat] = field(default_factory=list)
    own_address: str = ""  # where it listened when it was last a standby


def check_folder(state_dir: Path) -> Iterator[Finding]:
    existing = nearest_existing(state_dir)
    if not (existing.is_dir() and os.access(existing, os.R_OK | os.W_OK | os.X_OK)):
        fix = "Run this with sudo. If that says the same, use chown, or another --state-dir."
        yield Finding("state", "problem", f"This user cannot write to {existing}.", fix)
    elif state_dir.exists() and state_dir.stat().st_mode & 0o077:
        message = f"Other users can look into {state_dir}."
        yield Finding("state", "warning", message, f"Run `chmod 700 {state_dir}`.")


def read_store(state_dir: Path) -> tuple[Finding, Kept]:
    try:
        with StoreView(state_dir) as view:
            _check_pages(state_dir / schema.FILE_NAME)
            kept = _kept_in(view, state_dir)
            message = f"The store in {state_dir} is sound."
            if view.contact and view.backlog:
                message += f" The hub has yet to confirm {counted(view.backlog, 'record')}."
    except NotFoundError:
        return Finding("state", "ok", f"No agent has used {state_dir} yet."), Kept()
    except (sqlite3.Error, ValueError) as error:
        return _damaged(error), Kept()
    except StoreError as error:
        if isinstance(cause := error.__cause__, sqlite3.Error) and schema.is_damage(cause):
            return _damaged(cause), Kept()
        return Finding("state", "problem", str(error)), Kept()
    message += " An agent is running." if kept.agent_is_running else " No agent is running."
    return Finding("state", "ok", message), kept


def _damaged(error: Exception) -> Finding:
    return Finding("state", "problem", f"The store is damaged: {error}.", _AFTER_DAMAGE)


def _check_pages(path: Path) -> None:
    with closing(schema.connect_read_only(path)) as db:
        if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict.splitlines()[-1])


def _kept_in(view: StoreView, state_dir: Path) -> Kept:
    held = decode_all(view.load(assignments.KIND), tuple[str, Assignment])
    contact = view.contact
    seats = decode_all(view.load(f"seats:{contact.env}"), Seat) if contact else {}
    return Kept(
        view.agent_is_running,
        [assignment for _, assignment in held.values()],
        SecretFiles(state_dir / "secrets").load(),
        list(seats.values()),
        view.load(listener.KIND).get("address", b"").decode(),
    )
