"""The single file, built afresh and run as a technician would."""

import ast
import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from binary.native import GLIBC
from shiftbell.version import VERSION
from tests.acceptance import test_offline
from tests.support.site import Site

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def binary(tmp_path_factory):
    """Built once, by the first worker that needs it."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    path = shared / "binary/shiftbell"
    with (shared / "binary.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            path.parent.mkdir(mode=0o700, exist_ok=True)  # whatever the umask, or it is refused
            script = REPOSITORY / "scripts/build_binary.py"
            subprocess.run([sys.executable, script, "--quick", "--output", path], check=True)
            unpacking = {"SHIFTBELL_CACHE_DIR": str(path.with_name("cache"))}
            subprocess.run([path, "--version"], env=unpacking, check=True)
    return path


@pytest.fixture
async def site(tmp_path, binary):
    async with Site(tmp_path, binary) as site:
        site.env |= {"SHIFTBELL_CACHE_DIR": str(binary.with_name("cache"))}
        yield site


def write_schedule(path, spec):
    path.write_text(
        "apiVersion: shiftbell/v1\nkind: schedule\nmetadata: {name: job, project: plant}\n"
        f"spec: {{{spec}}}\n"
    )
    return path


async def test_it_loses_nothing_through_an_outage_and_a_crash(site, tmp_path):
    await test_offline.test_every_run_arrives_once_in_order_after_an_outage_and_a_crash(
        site, tmp_path
    )


async def test_it_is_small_and_has_every_command_but_the_hub(binary, shiftbell):
    assert binary.stat().st_size < 40e6
    assert (await shiftbell("--version")).out == f"shiftbell {VERSION}\n"
    [program] = binary.with_name("cache").glob("shiftbell-bundle-*/bin/shiftbell")
    load_all = "from shiftbell_cli.main import *; [shiftbell.get_command(0, n) for n in SUMMARIES]"
    subprocess.run([program, "-IBc", load_all], check=True)
    assert "pip install" in (await shiftbell("hub", code=1)).err


async def test_it_takes_only_glibc_from_the_host_and_leaves_commands_nothing(
    site, binary, tmp_path
):
    look = "cat /proc/$PPID/maps > maps; ls -l /proc/$$/fd > open; cat /proc/$$/environ > variables"
    job = write_schedule(
        tmp_path / "job.yaml",
        f"cron: '@daily', timezone: Europe/Helsinki, command: sh, args: [-c, '{look}']",
    )
    cache = site.env["SHIFTBELL_CACHE_DIR"]
    site.env = {"SHIFTBELL_CACHE_DIR": cache, "PATH": os.defpath, "HOME": str(tmp_path)}
    site.env |= {"TMPDIR": "/no/such/folder", "PYTHONHOME": "/no/such/python", "LC_ALL": "C"}
    await site.run("run", job, "--once")

    libraries = set(re.findall(r"/\S+\.so\b\S*", (tmp_path / "maps").read_text()))
    assert any("sqlite3" in library for library in libraries)
    of_the_host = {Path(library).name for library in libraries if not library.startswith(cache)}
    assert all(map(GLIBC.fullmatch, of_the_host)), of_the_host
    assert cache not in (tmp_path / "open").read_text()
    variables = (tmp_path / "variables").read_text().rstrip("\0").split("\0")
    added = {variable.partition("=")[0] for variable in variables} - site.env.keys()
    assert all(name.startswith(("SHIFTBELL_", "PYTHONUNBUFFERED")) for name in added), added


@pytest.mark.parametrize(
    ("example", "words"),
    [("route", "Line 3 is up"), ("pipeline/shift-totals.yaml", "The command exited with 0.")],
)
async def test_routes_and_pipelines_run_from_it(shiftbell, example, words):
    assert words in (await shiftbell("run", REPOSITORY / "examples" / example, "--once")).out


async def test_functions_run_on_the_hosts_python(shiftbell, tmp_path):
    shutil.copytree(REPOSITORY / "examples/function", tmp_path / "function")
    path = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    assert "The load" in (await shiftbell("run", "function", "--once", env=path)).out


def test_it_holds_every_library_that_the_agent_side_imports_however_lazily(binary):
    [bundle] = binary.with_name("cache").glob("shiftbell-bundle-*")
    imported = set()
    for source in bundle.glob("*/*/site-packages/shiftbell*/**/*.py"):
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
    names = [name for name in imported if not name.startswith("shiftbell")]
    assert "asyncpg" in names
    importing = f"import {', '.join(names)}"
    subprocess.run([bundle / "bin/shiftbell", "-IBc", importing], check=True)


async def test_first_starts_unpack_once_and_clear_away_versions_not_in_use(site, tmp_path):
    cache = tmp_path / "cache"
    for name in ["shiftbell-bundle-idle", "shiftbell-bundle-busy", "unrelated"]:
        (cache / name).mkdir(parents=True)
        (cache / name / "seal").touch()
    (cache / "shiftbell-bundle-half-unpacked").mkdir()
    cache.chmod(0o700)
    site.env["SHIFTBELL_CACHE_DIR"] = str(cache)
    with (cache / "shiftbell-bundle-busy/seal").open() as seal:
        fcntl.lockf(seal, fcntl.LOCK_SH)
        await asyncio.gather(*(site.run("--version") for _ in range(3)))

    [own] = cache.glob(f"shiftbell-bundle-{VERSION}-*")
    assert {path.name for path in cache.glob("[!.]*")} == {
        own.name,
        "shiftbell-bundle-busy",
        "unrelated",
    }
    await site.run("init", "job")
    await site.start("run", "job.yaml", "--state-dir=state").printed("Loaded")
    with (own / "seal").open("w") as seal, pytest.raises(BlockingIOError):
        fcntl.lockf(seal, fcntl.LOCK_EX | fcntl.LOCK_NB)


async def test_it_refuses_a_shared_folder_and_a_copy_that_broke_off(site, binary, tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared").chmod(0o777)
    site.env["SHIFTBELL_CACHE_DIR"] = str(tmp_path / "shared/cache")
    assert "other users can write" in (await site.run("--version", code=1)).err

    (tmp_path / "shared").chmod(0o755)
    site.program = tmp_path / "partial"
    # By another process: a fork of this one could hold the file open, and keep it from running.
    subprocess.run(
        ["sh", "-c", 'head -c -1000 "$0" > partial; chmod +x partial', binary], cwd=tmp_path
    )
    assert "Copy it again" in (await site.run("--version", code=1)).err


async def test_install_copies_it_over_an_older_one(shiftbell, binary, tmp_path):
    installed = tmp_path / "root/usr/local/bin/shiftbell"
    installed.parent.mkdir(parents=True)
    installed.write_text("an older version")
    await shiftbell("install", "agent", "--root=root", "--schedules=/usr")
    assert installed.read_bytes() == binary.read_bytes()
    assert installed.stat().st_mode & 0o777 == 0o755
    [drop_in] = (tmp_path / "root").rglob("10-install.conf")
    assert "ExecStart=/usr/local/bin/shiftbell agent" in drop_in.read_text()
    await shiftbell("uninstall", "--root=root")
    assert not installed.exists()
