"""Lays out the Python side of the bundle: the standard library, our packages and their needs."""

import fnmatch
import importlib.metadata
import importlib.util
import py_compile
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

LIBRARY = Path(sys.platlibdir, f"python{sysconfig.get_python_version()}")
PACKAGES = LIBRARY / "site-packages"

OUR_PACKAGES = ["shiftbell", "shiftbell_hubclient", "shiftbell_agent", "shiftbell_cli"]
HUB_ONLY = {
    "alembic",
    "apprise",
    "cryptography",
    "jinja2",
    "prometheus-client",
    "sqlalchemy",
}

# The rest of the standard library stays, so that no lazy import can fail on a host.
UNUSED_LIBRARY = """
    site-packages test config-* ensurepip venv idlelib tkinter turtle* _tkinter.* pydoc_data
    _pyrepl curses _curses* readline.* _test* _ctypes_test.* _xx* xx* *.orig sitecustomize.py
""".split()  # noqa: SIM905
UNUSED_ANYWHERE = """
    __pycache__ *.pyi *.pyx *.pxd *.pxi *.c *.cpp *.h *.hash py.typed _testcapi.*
    RECORD INSTALLER REQUESTED direct_url.json
""".split()  # noqa: SIM905


def lay_out(bundle: Path) -> None:
    files = dict(_library()) | dict(_our_packages()) | dict(_dependencies())
    files[PACKAGES / "sitecustomize.py"] = Path(__file__).with_name("sitecustomize.py")
    names = [name for name in files if not _has_part(name, UNUSED_ANYWHERE)]
    sources = [files[name] for name in names]
    with ProcessPoolExecutor() as pool:
        list(pool.map(_place, sources, names, [bundle] * len(names), chunksize=32))


def _place(source: Path, name: Path, bundle: Path) -> None:
    target = bundle / name
    target.parent.mkdir(parents=True, exist_ok=True)
    # Our own sources stay: tracebacks quote them, and a host's Python is handed a few.
    is_ours = any(name.is_relative_to(PACKAGES / package) for package in OUR_PACKAGES)
    if is_ours or name.suffix != ".py":
        shutil.copyfile(source, target)
    if name.suffix == ".py":
        cached = f"__pycache__/{name.stem}.{sys.implementation.cache_tag}.pyc"
        py_compile.compile(
            str(source),
            str(target.parent / cached if is_ours else target.with_suffix(".pyc")),
            str(name),
            doraise=True,
            # Docstrings cost memory, and only ours are read: they are the commands' help.
            optimize=0 if is_ours else 2,
            # With no time in the bytecode, one source always gives one bundle.
            invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
        )


def _has_part(path: Path, patterns: list[str]) -> bool:
    return any(fnmatch.filter(path.parts, pattern) for pattern in patterns)


def _files_under(folder: Path, place: Path, unused: list[str]) -> Iterator[tuple[Path, Path]]:
    for parent, folders, names in folder.walk():
        folders[:] = [name for name in folders if not _has_part(Path(name), unused)]
        for name in names:
            if not _has_part(Path(name), unused):
                yield place / parent.relative_to(folder) / name, parent / name


def _library() -> Iterator[tuple[Path, Path]]:
    unused = [*UNUSED_LIBRARY, "__pycache__"]
    return _files_under(Path(sysconfig.get_path("stdlib")), LIBRARY, unused)


def _our_packages() -> Iterator[tuple[Path, Path]]:
    for package in OUR_PACKAGES:
        folder = Path(importlib.util.find_spec(package).origin).parent
        yield from _files_under(folder, PACKAGES / package, [])


def _dependencies() -> Iterator[tuple[Path, Path]]:
    """Every file of every distribution that the agent needs, licences included."""
    waiting, seen = _needs("shiftbell") - HUB_ONLY, set()
    while waiting:
        name = waiting.pop()
        seen.add(name)
        waiting |= _needs(name) - seen
        for file in importlib.metadata.files(name):
            if ".." not in file.parts:  # those are its scripts
                yield PACKAGES / file, Path(file.locate())


def _needs(distribution: str) -> set[str]:
    requirements = map(Requirement, importlib.metadata.requires(distribution) or [])
    return {
        canonicalize_name(requirement.name)
        for requirement in requirements
        if not requirement.marker or requirement.marker.evaluate({"extra": ""})
    }
