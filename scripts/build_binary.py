"""Build Shiftbell, without the hub, as one executable for this machine's architecture.

Run it with the Python in which the project is installed: that interpreter goes into the file.
On Debian it needs the packages gcc, libc6-dev, libzstd-dev, binutils and patchelf.

The file is a small static launcher followed by a zstd stream. The stream is a run of entries,
each a header (mode, size, path) and then its bytes, with folders ahead of what they hold.
"""

import argparse
import hashlib
import shutil
import stat
import struct
import subprocess
import sys
import tempfile
from compression import zstd
from pathlib import Path

from binary import modules, native
from shiftbell.version import VERSION

LAUNCHER = Path(__file__).with_name("binary") / "launcher.c"
HEADER = struct.Struct("=II248s")
TOOLS = ["cc", "ldd", "strip", "readelf", "patchelf"]


def build(output: Path, *, quick: bool = False) -> str:
    """Write the executable, and return the oldest glibc that it runs on."""
    with tempfile.TemporaryDirectory() as scratch:
        bundle, launcher = Path(scratch, "bundle"), Path(scratch, "launcher")
        modules.lay_out(bundle)
        native.lay_out(bundle)
        archive = compress(pack(bundle), level=9 if quick else 19)
        compile_launcher(launcher, archive)

        output.parent.mkdir(parents=True, exist_ok=True)
        output.unlink(missing_ok=True)  # a running program cannot be written over
        output.write_bytes(launcher.read_bytes() + archive)
        output.chmod(0o755)
        return native.oldest_glibc(bundle)


def pack(bundle: Path) -> bytes:
    parts = []
    for path in sorted(bundle.rglob("*")):
        name = path.relative_to(bundle)
        if path.is_dir():
            mode, content = stat.S_IFDIR, b""
        else:
            mode, content = 0o755 if name == native.INTERPRETER else 0o644, path.read_bytes()
        parts += [HEADER.pack(mode, len(content), bytes(name)), content]
    return b"".join(parts)


def compress(content: bytes, level: int) -> bytes:
    parameter = zstd.CompressionParameter
    options = {parameter.compression_level: level, parameter.checksum_flag: True}
    return zstd.compress(content, options=options)


def compile_launcher(output: Path, archive: bytes) -> None:
    identity = f"{VERSION}-{hashlib.sha256(archive).hexdigest()[:16]}"
    defines = [f'-DBUNDLE_ID="{identity}"', f"-DARCHIVE_SIZE={len(archive)}"]
    # Static, so that the launcher asks for no newer glibc than the interpreter does.
    flags = ["-static", "-Os", "-s", "-Wall", "-Wextra"]
    subprocess.run(["cc", *flags, *defines, LAUNCHER, "-lzstd", "-o", output], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--output", type=Path, default=Path("dist/shiftbell"))
    parser.add_argument("--quick", action="store_true", help="compress lightly: a larger file")
    arguments = parser.parse_args()
    if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
        sys.exit(f"Install {', '.join(missing)} first. See --help for the packages.")

    glibc = build(arguments.output, quick=arguments.quick)
    megabytes = arguments.output.stat().st_size / 1e6
    print(f"Built {arguments.output}: {megabytes:.1f} MB, for glibc {glibc} or later.")


if __name__ == "__main__":
    main()
