"""Where the standby listens, and where it tells its leaders to find it."""

from ipaddress import ip_address

from shiftbell.addresses import format_address, parse_address
from shiftbell.lead.term import AgentId
from shiftbell_agent.leadership.port import Port
from shiftbell_agent.options import AgentOptions
from shiftbell_agent.printer import Printer
from shiftbell_agent.store import Store

KIND = "leadership"


class Listener:
    """It keeps its port across restarts, so that a leader finds it again without the hub."""

    def __init__(
        self, port: Port, options: AgentOptions, store: Store, printer: Printer, last: bytes | None
    ) -> None:
        self._port = port
        self._options = options
        self._store = store
        self._printer = printer
        self._last = parse_address(last.decode()) if last else None
        self._complaint = ""

    async def serve(self, leaders: dict[AgentId, bytes], toward_hub: str | None) -> str | None:
        """Open or close the port to suit. Returns the address to give out, while it is open."""
        port = self._port
        port.keys.clear()
        port.keys.update(leaders)
        last_host, last_number = self._last or (None, 0)
        outward = toward_hub or last_host
        host, number = self._options.peer_listen or (outward, 0)
        if not leaders or host is None:
            port.close()
            return None
        if port.bound is None or port.bound[0] != host:
            await self._open(host, [number] if number else [last_number, 0])
        if port.bound is None:
            return None
        bound = (outward or host if _is_wildcard(host) else host), port.bound[1]
        if bound != self._last:
            self._last = bound
            self._store.put(KIND, "address", format_address(*bound).encode())
            self._store.commit_soon()
        return format_address(*self._options.peer_advertise or bound)

    async def _open(self, host: str, numbers: list[int]) -> None:
        for number in numbers:
            try:
                await self._port.open(host, number)
            except OSError as error:
                complaint = f"Cannot listen on {format_address(host, number)}: {error.strerror}"
            else:
                self._complaint = ""
                return
        if complaint != self._complaint:
            self._complaint = complaint
            self._printer.error(f"{complaint}. Failover needs that port; see --peer-listen.")


def _is_wildcard(host: str) -> bool:
    try:
        return ip_address(host).is_unspecified
    except ValueError:
        return False
