"""Shiftbell as pip installs it, away from the checkout. Its libraries are the tests' own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.acceptance import test_offline

REPOSITORY = Path(__file__).parents[2]
PARTS = ["core", "hubclient", "agent", "hub", "cli"]
GIT = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]


def run(*argv, cwd):
    own = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env = own | {"GIT_CONFIG_GLOBAL": os.devnull}
    subprocess.run(argv, cwd=cwd, env=env, check=True)


def pip(command, *arguments, cwd):
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    run(sys.executable, "-m", "pip", "--isolated", command, "-q", *offline, *arguments, cwd=cwd)


def wheel_of_the_sdist(source):
    run(sys.executable, "-m", "hatchling", "build", "--target=sdist", cwd=source)
    pip("wheel", *source.glob("dist/*.tar.gz"), cwd=source / "dist")
    [wheel] = source.glob("dist/*.whl")
    return wheel


def git_url(source):
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Release"]):
        run(*GIT, *command, cwd=source)
    return f"git+{source.as_uri()}"


def files_in(packages):
    return {
        path.relative_to(package.parent): path.read_bytes()
        for package in packages
        for path in package.rglob("*")
        if path.is_file()
    }


@pytest.mark.parametrize("release", [wheel_of_the_sdist, git_url])
async def test_an_install_is_whole_and_does_the_main_job(release, site, tmp_path):
    source, target = tmp_path / "source", tmp_path / "installed"
    caches = shutil.ignore_patterns("__pycache__")
    for folder in [*PARTS, "systemd"]:
        shutil.copytree(REPOSITORY / folder, source / folder, symlinks=True, ignore=caches)
    for file in ["pyproject.toml", "README.md", ".gitignore"]:
        shutil.copy(REPOSITORY / file, source)
    expected = files_in(package for part in PARTS for package in (source / part).iterdir())

    pip("install", "--no-compile", "--target", target, release(source), cwd=tmp_path)
    shutil.rmtree(source)
    assert Path("shiftbell_cli/installing/shiftbell-agent.service") in expected
    assert files_in(path for path in target.glob("shiftbell*") if not path.suffix) == expected

    site.program = str(target / "bin/shiftbell")
    site.env["PYTHONPATH"] = str(target)  # ahead of the checkout, for the hub too
    await test_offline.test_every_run_arrives_once_in_order_after_an_outage_and_a_crash(
        site, tmp_path
    )
