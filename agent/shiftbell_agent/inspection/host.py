"""What an agent's store says about the agent and its schedules."""

from shiftbell.observing.names import no_such_schedule
from shiftbell_agent import books
from shiftbell_agent.books import Claim, Entry, decode_all
from shiftbell_agent.store import StoreView


class Host:
    def __init__(self, view: StoreView) -> None:
        self.view = view
        about = decode_all(view.load(books.HOST), str)
        self.name = about.get("name", "this host")
        self.contact = view.contact  # none on a host that has never had a hub
        self.env = self.contact.env if self.contact else None
        self.entries = decode_all(view.load(books.ENTRIES), Entry)
        self.problems = decode_all(view.load(books.PROBLEMS), str)
        self.claims = decode_all(view.load(books.CLAIMS), Claim)
        self.is_running = view.agent_is_running

    def require(self, schedule: str) -> None:
        if schedule in self.entries or schedule in self.problems:
            return
        if next(self.view.records(schedule=schedule, newest_first=True), None) is None:
            raise no_such_schedule(schedule, self.entries, "in this state folder")
