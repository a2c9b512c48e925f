"""Starts a command as another user.

The event loop cannot: it takes no user, and after a `preexec_fn` it sets the agent's own again.
"""

import asyncio
import os
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress

from shiftbell_agent.command import Account, Command


class OtherUsersChild(asyncio.SubprocessTransport):
    def __init__(
        self,
        command: Command,
        account: Account,
        streams: tuple[int, int, int],
        on_exit: Callable[[], None],
    ) -> None:
        super().__init__()
        stdin, stdout, stderr = streams
        for descriptor in stdout, stderr:
            os.fchown(descriptor, account.uid, account.gid)  # or it cannot open /dev/stdout
        self._child = subprocess.Popen(
            command.argv,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env=command.env,
            cwd=command.cwd,
            start_new_session=True,
            user=account.uid,
            group=account.gid,
            extra_groups=account.groups,
        )
        loop = asyncio.get_running_loop()

        def wait() -> None:
            self._child.wait()
            with suppress(RuntimeError):  # the agent was cut short, and its loop is closed
                loop.call_soon_threadsafe(on_exit)

        threading.Thread(target=wait, name="child", daemon=True).start()

    def get_pid(self) -> int:
        return self._child.pid

    def get_returncode(self) -> int | None:
        return self._child.returncode

    def close(self) -> None:
        """It holds nothing: the pipes are the caller's."""
