"""Turns causes into stored alerts, inside the transaction that stores the cause."""

from msgspec import msgpack
from sqlalchemy import bindparam, select

from shiftbell_hub.alerts.subjects import Kind, Message, Subject
from shiftbell_hub.store.transaction import Tx
from shiftbell_hub.tables.alerts import deliveries, receivers, subjects

ALERTS_CHANGED = "alerts"

_RECEIVERS = select(receivers.c.name).where(
    receivers.c.env.is_(None) | (receivers.c.env == bindparam("env"))
)
_SUBJECT = select(subjects.c.state).where(
    *(subjects.c[key] == bindparam(key) for key in ("env", "kind", "name"))
)


class Desk:
    """One environment's alerts, for one transaction. Call `save` at the end."""

    def __init__(self, tx: Tx, env: str) -> None:
        self.tx, self.env = tx, env
        self.receivers = list(tx.execute(_RECEIVERS, {"env": env}).scalars())
        self._open: dict[tuple[Kind, str], tuple[Subject, bytes]] = {}

    def subject(self, kind: Kind, name: str) -> Subject:
        if (kind, name) not in self._open:
            stored = self.tx.scalar(_SUBJECT, {"env": self.env, "kind": kind, "name": name})
            subject = msgpack.decode(stored, type=Subject) if stored else Subject()
            self._open[kind, name] = subject, stored or msgpack.encode(subject)
        return self._open[kind, name][0]

    def raised(self, kind: Kind) -> set[str]:
        here = subjects.c.env == self.env, subjects.c.kind == kind, subjects.c.raised
        return set(self.tx.execute(select(subjects.c.name).where(*here)).scalars())

    def tell(self, kind: Kind, name: str, message: Message) -> None:
        if self.subject(kind, name).offer(message, self.tx.now):
            self._post(message)

    def turn(self, kind: Kind, name: str, message: Message) -> None:
        """Raise a condition with bad news, or end it with good. Only a change is told."""
        subject = self.subject(kind, name)
        if subject.raised == message.good_news:
            subject.raised = not message.good_news
            self.tell(kind, name, message)

    def release(self, kind: Kind, name: str) -> None:
        self._post(self.subject(kind, name).release(self.env, name, self.tx.now))

    def _post(self, message: Message) -> None:
        rows = [(name, self.tx.now, msgpack.encode(message)) for name in self.receivers]
        self.tx.insert_many(deliveries, ("receiver", "stored_at", "message"), rows)
        self.tx.notify(ALERTS_CHANGED)

    def save(self) -> None:
        rows = [
            {
                "env": self.env,
                "kind": kind,
                "name": name,
                "raised": subject.raised,
                "release_at": subject.release_at,
                "state": state,
            }
            for (kind, name), (subject, before) in self._open.items()
            if (state := msgpack.encode(subject)) != before
        ]
        self.tx.upsert(subjects, *rows)
        if any(row["release_at"] for row in rows):
            self.tx.notify(ALERTS_CHANGED)


def release_due(tx: Tx) -> None:
    due = select(*subjects.c["env", "kind", "name"]).where(subjects.c.release_at <= tx.now)
    for env, kind, name in tx.execute(due).all():
        desk = Desk(tx, env)
        desk.release(kind, name)
        desk.save()
