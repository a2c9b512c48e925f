"""The installed program, run as a user would: its commands, a hub and agents."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from shiftbell_hubclient import HubClient
from tests.support.ports import reserved_port
from tests.support.waiting import PATIENCE, eventually

INSTALLED = str(Path(sys.executable).with_name("shiftbell"))


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def rows(self):
        """What --json printed."""
        return [json.loads(line) for line in self.out.splitlines()]


class Service:
    """A process that stays up. Its output goes to a file, across restarts."""

    def __init__(self, argv, env, log, **popen):
        self.argv, self.env, self.log, self._popen = [str(a) for a in argv], env, log, popen
        self.start()

    def start(self):
        with self.log.open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = subprocess.Popen(
                self.argv, env=self.env, cwd=self.log.parent, **streams | self._popen
            )

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def signal(self, number):
        self.process.send_signal(number)

    async def printed(self, text, times=1):
        def enough():
            code = self.process.poll()
            found = self.output.count(text) >= times
            assert found or code is None, f"Exit {code} before {text!r}:\n{self.output[-4000:]}"
            return found

        await eventually(enough)

    async def exited(self):
        await eventually(lambda: self.process.poll() is not None)
        return self.process.returncode

    async def stop(self):
        self.signal(signal.SIGTERM)
        return await self.exited()

    def kill(self):
        self.process.kill()
        self.process.wait()


class Site:
    """`program` runs commands and agents. The hub is always the installed one."""

    def __init__(self, folder, program=INSTALLED):
        self.folder, self.program = folder, str(program)
        (folder / "home").mkdir(exist_ok=True)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("SHIFTBELL", "XDG_"))}
        self.env = inherited | {"HOME": str(folder / "home"), "SHIFTBELL_INVOKE_WAIT": "50s"}
        self.services = []
        self.hub = self.client = None

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        for service in self.services:
            service.kill()
        if self.client:
            await self.client.close()

    async def run(self, *args, stdin="", env=None, code=0):
        """Run a command to its end, and check its exit code unless `code` is None."""
        done = await asyncio.to_thread(
            subprocess.run,
            [self.program, *map(str, args)],
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            env=self.env | (env or {}),
            cwd=self.folder,
            capture_output=True,
            timeout=PATIENCE,
        )
        out, err = (text.decode(errors="replace") for text in (done.stdout, done.stderr))
        assert code in (None, done.returncode), f"{args} exited with {done.returncode}:\n{out}{err}"
        return Result(done.returncode, out, err)

    def start(self, *args, env=None, program=None, **popen):
        log = self.folder / f"{args[0]}-{len(self.services)}.log"
        service = Service([program or self.program, *args], self.env | (env or {}), log, **popen)
        self.services.append(service)
        return service

    def use_hub(self, url, token):
        """Point commands at a hub, such as one in this process."""
        self.url, self.token = url, token
        self.env |= {"SHIFTBELL_HUB": url, "SHIFTBELL_TOKEN": token}
        self.client = HubClient(url, token)

    async def start_hub(self, *args):
        self.port, self.hub_dir = reserved_port(), self.folder / "hub"
        address = f"127.0.0.1:{self.port}"
        options = ["--listen", address, "--state-dir", self.hub_dir, *args]
        self.hub = self.start("hub", *options, program=INSTALLED)
        await self.hub.printed("is listening")
        self.use_hub(f"http://{address}", (self.hub_dir / "admin.token").read_text().strip())
        return self.hub

    async def restart_hub(self):
        """Start the hub again, on its old port, after `stop` or `kill`."""
        starts = self.hub.output.count("is listening")
        self.hub.start()
        await self.hub.printed("is listening", starts + 1)

    async def start_agent(self, name, *args, env="devtest", url=None, **popen):
        """Its state is in `folder / name`. It may not have connected yet."""
        token = (await self.client.create_token("agent", env)).token
        options = ["--hub", url or self.url, "--name", name, "--state-dir", self.folder / name]
        return self.start("agent", *options, *args, env={"SHIFTBELL_TOKEN": token}, **popen)
