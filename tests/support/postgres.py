"""A real PostgreSQL server in a scratch folder."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import asyncpg

from tests.support.ports import reserved_port


def _programs():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    assert found[-1], "PostgreSQL is not installed; on Debian: apt-get install postgresql"
    return Path(found[-1]).resolve().parent


@contextmanager
def postgres_server(durable=False):
    """Yield the server's URL, without a database's name."""
    programs, port = _programs(), reserved_port()
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory(prefix="shiftbell-pg-") as folder:
        if user:
            shutil.chown(folder, user)
        initdb = [programs / "initdb", "-N", "-Ushiftbell", "-Atrust", "-EUTF8", "--no-locale", "."]
        subprocess.run(initdb, cwd=folder, user=user, check=True, capture_output=True)
        options = ["-D", folder, "-p", str(port), "-h", "127.0.0.1", "-k", ""]
        with open(Path(folder, "log"), "w") as log:
            server = subprocess.Popen(
                [programs / "postgres", *options, *([] if durable else ["-F"])],
                cwd=folder,
                user=user,
                stderr=log,
            )
        try:
            ready = [programs / "pg_isready", "-qh127.0.0.1", f"-p{port}", "-Ushiftbell"]
            while subprocess.run(ready, check=False).returncode:
                assert server.poll() is None, Path(folder, "log").read_text()
                time.sleep(0.05)
            yield f"postgresql://shiftbell@127.0.0.1:{port}"
        finally:
            server.send_signal(signal.SIGQUIT)
            server.wait()


async def new_database(server):
    name = f"hub_{uuid.uuid4().hex}"
    connection = await asyncpg.connect(f"{server}/postgres")
    try:
        await connection.execute(f"CREATE DATABASE {name}")
    finally:
        await connection.close()
    return f"{server}/{name}"
