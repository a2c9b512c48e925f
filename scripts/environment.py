"""Makes the project's virtual environment, in `.venv`, from the pinned versions."""

import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
BIN = VENV / "bin"


def run(*argv):
    if code := subprocess.run(argv, cwd=ROOT, check=False).returncode:
        sys.exit(code)


def _python():
    wanted = (ROOT / ".python-version").read_text().strip()
    if f"{sys.version_info.major}.{sys.version_info.minor}" == wanted:
        return sys.executable
    return shutil.which(f"python{wanted}") or sys.exit(
        f"Shiftbell needs Python {wanted}, and python{wanted} is not on PATH."
    )


def set_up(requirements):
    """Install the pins and the project, unless they have not changed since the last time."""
    sources = [*sorted(ROOT.glob("requirements*.txt")), ROOT / "pyproject.toml"]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    stamp = VENV / f"{requirements}.installed"
    if stamp.exists() and stamp.read_text() == digest:
        return
    print(f"Installing {requirements} into .venv", flush=True)
    if not (BIN / "pip").exists():
        run(_python(), "-m", "venv", VENV)
    run(BIN / "pip", "install", "-q", "--disable-pip-version-check", "-r", requirements, "-e", ".")
    stamp.write_text(digest)
