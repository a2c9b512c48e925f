"""Processes, links and disks that can break in several ways at once, and then mend."""

import asyncio
import os
import resource
import signal
import subprocess
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.proxy import Proxy

WATCH_SECONDS = 0.05


class Breakable:
    """A condition lasts until the last fault that asked for it has ended."""

    def __init__(self):
        self.conditions = Counter()

    @contextmanager
    def suffering(self, condition):
        self.conditions[condition] += 1
        self.follow_conditions()
        try:
            yield
        finally:
            self.conditions[condition] -= 1
            self.follow_conditions()


class Link(Breakable):
    """Conditions: `cut`, and the stalled directions `up` and `down`."""

    def __init__(self, proxy: Proxy):
        super().__init__()
        self.proxy = proxy

    def follow_conditions(self):
        self.proxy.heal()
        for direction in ("up", "down"):
            if self.conditions[direction]:
                self.proxy.stall(direction)
        if self.conditions["cut"]:
            self.proxy.cut()


class Machine(Breakable):
    """A hub or an agent, started again whenever it has gone, as systemd would.

    Conditions: `off`, `frozen`, `unwritable` and `full`.
    """

    def __init__(self, name, service, state_dir):
        super().__init__()
        self.name, self.service, self.state_dir = name, service, state_dir
        self.uplink = self.inlink = None  # an agent's way to the hub, and its leader's way to it
        self.crashes = []
        self._may_exit = self._had_bad_disk = False
        self._starts_before = 0

    @property
    def starts(self):
        """How often it has said that it is up."""
        return self.service.output.count("is listening") + self.service.output.count("Connected")

    @property
    def alive(self):
        return self.service.process.poll() is None

    def end(self, number):
        self._may_exit = True
        self.service.signal(number)

    async def supervise(self):
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            if self.conditions["full"]:
                self._fill_disk()  # whatever the product frees is taken too
            if self.alive or self.conditions["off"]:
                continue
            if not (self._may_exit or self._refused_its_disk):
                self.crashes.append(self.service.process.returncode)
            self._may_exit = self._had_bad_disk = False
            self._starts_before = self.starts
            self.service.start()
            self.follow_conditions()

    def follow_conditions(self):
        self.service.signal(signal.SIGSTOP if self.conditions["frozen"] else signal.SIGCONT)
        self._had_bad_disk |= bool(self.conditions["unwritable"] or self.conditions["full"])
        if self.conditions["full"]:
            self._fill_disk()
        else:
            self._ballast.unlink(missing_ok=True)
        if self.alive:
            limit = 0 if self.conditions["unwritable"] else resource.RLIM_INFINITY
            limits = limit, resource.RLIM_INFINITY
            resource.prlimit(self.service.process.pid, resource.RLIMIT_FSIZE, limits)

    def footprint(self):
        """Resident MiB and open descriptors."""
        proc = Path(f"/proc/{self.service.process.pid}")
        pages = int((proc / "statm").read_text().split()[1])
        return pages * resource.getpagesize() / 2**20, len(os.listdir(proc / "fd"))

    @property
    def _refused_its_disk(self):
        """Refusing to start on a disk that cannot be written is right."""
        return self._had_bad_disk and self.starts == self._starts_before

    @property
    def _ballast(self):
        return self.state_dir.parent / "ballast"

    def _fill_disk(self):
        assert self.state_dir.parent.is_mount(), "Only a disk of the campaign's own is filled."
        with suppress(OSError), self._ballast.open("ab", buffering=0) as file:
            while file.write(bytes(2**20)):
                pass


@contextmanager
def small_disk(folder, mib):
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={mib}m", "campaign", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
