"""The hub, its certificate, and the port on which a standby hears its leader."""

import asyncio
import socket
import ssl
from contextlib import suppress
from email.utils import parsedate_to_datetime

import aiohttp
from yarl import URL

from shiftbell.addresses import format_address, parse_address
from shiftbell.clock import Clock
from shiftbell.errors import ShiftbellError, UnauthenticatedError
from shiftbell.times import DAY, SECOND, Millis, format_time, to_millis
from shiftbell.units import format_duration
from shiftbell_cli.doctor.finding import Finding
from shiftbell_cli.doctor.host import SET_THE_CLOCK
from shiftbell_cli.doctor.state import Kept
from shiftbell_hubclient import HubClient

PATIENCE_SECONDS = 15
SKEW_THAT_MATTERS = 2 * SECOND
RENEW_WITHIN = 30 * DAY

_ENROL = "Enrol with an agent token: `shiftbell install agent --hub URL --enrol-again`."
_TRUST = (
    "If the hub has a new certificate of its own, enrol again with a new token. If an authority "
    "signed it, add that authority to this host, and check the clock."
)
_REACH = "Check the address, the firewall and that the hub is up. The agent fires meanwhile."


async def check_hub(url: str, token: str, clock: Clock) -> list[Finding]:
    findings: list[Finding] = []
    try:
        async with HubClient(url, token) as hub, asyncio.timeout(PATIENCE_SECONDS):
            findings += await _check_skew(hub, clock)
            identity = await hub.who_am_i()
            findings.append(await _check_certificate(hub, clock.now()))
    except (aiohttp.ClientSSLError, aiohttp.ServerFingerprintMismatch) as error:
        return [Finding("certificate", "problem", str(hub.unreachable(error)), _TRUST)]
    except (aiohttp.ClientError, TimeoutError) as error:
        return [Finding("hub", "problem", str(hub.unreachable(error)), _REACH)]
    except UnauthenticatedError as error:
        return [*findings, Finding("hub", "problem", str(error), _ENROL)]
    except ShiftbellError as error:
        return [*findings, Finding("hub", "problem", str(error))]

    message = f"{hub.url} runs {identity.hub_version}, and knows this token as {identity.name}"
    if identity.role != "agent":
        message += f", whose role is {identity.role}. An agent cannot join with it."
        return [*findings, Finding("hub", "warning", message, _ENROL)]
    return [*findings, Finding("hub", "ok", f"{message} in {identity.env}.")]


async def _check_skew(hub: HubClient, clock: Clock) -> list[Finding]:
    asked = clock.now()
    async with hub.session.get(f"{hub.url}/healthz", ssl=hub.tls, allow_redirects=False) as answer:
        date = answer.headers.get("Date", "")
    try:
        stamped = to_millis(parsedate_to_datetime(date))
    except ValueError, TypeError:
        return []
    # The hub read its clock at some moment in between, and dropped the fraction.
    behind, ahead = stamped - clock.now(), asked - stamped - SECOND
    if (skew := max(behind, ahead)) < SKEW_THAT_MATTERS:
        return []
    span, side = format_duration(round(skew, -3)), "behind" if skew == behind else "ahead of"
    return [Finding("clock", "warning", f"It is {span} {side} the hub's.", SET_THE_CLOCK)]


async def _check_certificate(hub: HubClient, now: Millis) -> Finding:
    url = URL(hub.url)
    if url.scheme == "http":
        return Finding("certificate", "ok", "None is needed on loopback.")
    if hub.tls is not True:
        return Finding("certificate", "ok", "It is the one that the token names.")
    with suppress(OSError):  # behind a proxy, the dates are out of reach
        _, line = await asyncio.open_connection(url.host, url.port, ssl=True)
        expires = ssl.cert_time_to_seconds(line.get_extra_info("peercert")["notAfter"]) * SECOND
        line.transport.abort()
        message = f"It is trusted until {format_time(expires)}."
        if expires - now < RENEW_WITHIN:
            return Finding("certificate", "warning", message, "Renew it, and reload the hub.")
        return Finding("certificate", "ok", message)
    return Finding("certificate", "ok", "It is trusted.")


async def check_pair(peer_listen: tuple[str, int] | None, kept: Kept) -> list[Finding]:
    """Each seat with a standby holds that standby's address, whichever of the two this host is."""
    standbys = {seat.address for seat in kept.seats if seat.address and not seat.closed}
    findings = []
    if kept.agent_is_running:
        findings += await asyncio.gather(*map(_check_standby, sorted(standbys)))
    if peer_listen:
        is_ours = kept.own_address and parse_address(kept.own_address)[1] == peer_listen[1]
        if not (kept.agent_is_running and is_ours):
            findings.append(_check_free(*peer_listen))
    return findings or [Finding("pair", "ok", "No pair needs a port now.")]


async def _check_standby(address: str) -> Finding:
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            _, line = await asyncio.open_connection(*parse_address(address))
        line.transport.abort()
    except OSError:
        return Finding(
            "pair",
            "warning",
            f"The standby's port {address} does not answer, so ticks need the hub's grant.",
            "Start the standby, or open its port in the firewall. --peer-listen fixes the number.",
        )
    return Finding("pair", "ok", f"The standby's port {address} answers.")


def _check_free(host: str, port: int) -> Finding:
    address = format_address(host, port)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        message = f"Cannot listen on {address}: {str(error.strerror).partition(' (')[0]}."
        return Finding("pair", "problem", message, "Give --peer-listen a free port of this host.")
    return Finding("pair", "ok", f"{address} is free to listen on.")
