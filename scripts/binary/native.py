"""Lays out the native side of the bundle: the interpreter, and every library but glibc."""

import re
import shutil
import ssl
import subprocess
import sys
import sysconfig
from pathlib import Path

INTERPRETER = Path("bin/shiftbell")  # the name that `ps` and `top` show
GLIBC = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|util|pthread|resolv))\.so\.\d+")

# Symbols do not tell all: uvloop links against 2.17, but cannot start a command on it. This is
# the oldest on which the file was seen to work.
OLDEST_WORKING_GLIBC = "2.28"


def lay_out(bundle: Path) -> None:
    interpreter = bundle / INTERPRETER
    interpreter.parent.mkdir()
    shutil.copyfile(sys.executable, interpreter)
    for name, path in _libraries_for(bundle).items():
        shutil.copyfile(path, bundle / "lib" / name)

    files = native_files(bundle)
    _output("strip", "--strip-unneeded", *files)
    # The interpreter's RPATH then serves them all, and outranks a host's LD_LIBRARY_PATH.
    _output("patchelf", "--remove-rpath", *files)
    _output("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", interpreter)
    for library in bundle.glob("lib/libcrypto*"):
        _use_the_hosts_certificates(library)


def native_files(bundle: Path) -> list[Path]:
    return [bundle / INTERPRETER, *bundle.rglob("*.so"), *bundle.rglob("*.so.*")]


def oldest_glibc(bundle: Path) -> str:
    """A Python that was compiled on a recent system asks for that system's symbols."""
    needs = _output("readelf", "--version-info", *native_files(bundle))
    versions = [OLDEST_WORKING_GLIBC, *re.findall(r"Name: GLIBC_([\d.]+)", needs)]
    return max(versions, key=lambda version: [int(part) for part in version.split(".")])


def _libraries_for(bundle: Path) -> dict[str, Path]:
    """Asks about the originals, as only they know where their libraries are."""
    standard = Path(sysconfig.get_path("stdlib"), "lib-dynload")
    installed = Path(sysconfig.get_path("platlib"))
    originals = [Path(sys.executable).resolve()]
    originals += [standard / file.name for file in bundle.glob("*/*/lib-dynload/*.so")]
    for packages in bundle.glob("*/*/site-packages"):
        originals += [installed / file.relative_to(packages) for file in packages.rglob("*.so")]

    # Where two offer one library, the interpreter's own comes last and wins: the system's
    # libstdc++, for one, can be too old for the SQLite that came with Python.
    found = re.findall(r"^\s+(\S+) => (/.*) \(0x", _output("ldd", *reversed(originals)), re.M)
    return {name: Path(path) for name, path in found if not GLIBC.fullmatch(name)}


def _use_the_hosts_certificates(library: Path) -> None:
    """An OpenSSL that came with Python looks in Python's folder, which no other host has."""
    folder = Path(ssl.get_default_verify_paths().openssl_cafile).parent
    if not folder.resolve().is_relative_to(Path(sys.base_prefix).resolve()):
        return
    content = library.read_bytes()
    # The bare folder is where it reads its settings. A host's are written for another OpenSSL.
    places = {"/cert.pem": "/etc/ssl/cert.pem", "/certs": "/etc/ssl/certs", "": "/dev/null"}
    for suffix, place in places.items():
        old = f"{folder}{suffix}\0".encode()
        if len(place) < len(old):
            content = content.replace(old, place.encode().ljust(len(old), b"\0"))
    library.write_bytes(content)


def _output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
