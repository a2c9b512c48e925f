"""Set up, then run the linters, the type checker and the tests. With arguments, only pytest."""

import os
import shutil
import subprocess
import sys

from environment import BIN, run, set_up

# The tests drive a real browser, database, proxy and systemd's checks, and build the binary.
DEBIAN_PACKAGES = [
    "binutils",
    "chromium",
    "gcc",
    "git",
    "libc6-dev",
    "libzstd-dev",
    "nginx",
    "patchelf",
    "postgresql",
    "systemd",
]


def install_system_packages():
    if not shutil.which("apt-get"):
        print("The tests need your system's equivalents of:", *DEBIAN_PACKAGES)
        return
    query = ["dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n"]
    states = subprocess.check_output(query, text=True).splitlines()
    if missing := [name for name in DEBIAN_PACKAGES if f"{name} installed" not in states]:
        print("Installing with apt-get:", *missing, flush=True)
        sudo = [] if os.geteuid() == 0 else ["sudo"]
        apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
        run(*apt, "update")
        run(*apt, "install", "-y", "--no-install-recommends", *missing)


install_system_packages()
set_up("requirements-dev.txt")
if not sys.argv[1:]:
    run(BIN / "ruff", "check")
    run(BIN / "ruff", "format", "--check")
    run(BIN / "lint-imports")
    run(BIN / "mypy")
# Many tests wait on real processes, so there are more workers than cores.
run(BIN / "pytest", *(sys.argv[1:] or ["-q", "-n", "4", "--dist", "worksteal"]))
