"""The units, as systemd's own tools judge them."""

import configparser
import re
import subprocess
from pathlib import Path

import pytest

from shiftbell_cli.installing.service import Service
from tests.support.site import INSTALLED

UNITS = Path(__file__).parents[2] / "systemd"


def analyze(*arguments):
    return subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)


def settings(kind):
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read(UNITS / f"shiftbell-{kind}.service")
    return unit


@pytest.mark.parametrize("kind", ["agent", "hub"])
def test_systemd_finds_no_fault_in_the_unit(kind, tmp_path):
    unit = tmp_path / f"shiftbell-{kind}.service"
    unit.write_text((UNITS / unit.name).read_text().replace("/usr/local/bin/shiftbell", INSTALLED))
    verdict = analyze("verify", unit)
    assert verdict.returncode == 0, verdict.stderr
    assert "shiftbell" not in verdict.stderr


def test_the_hub_is_confined_to_a_score_of_two_or_better():
    report = analyze("security", "--offline=true", UNITS / "shiftbell-hub.service").stdout
    assert float(re.search(r"Overall exposure level .*: ([\d.]+)", report)[1]) <= 2.0


@pytest.mark.parametrize("kind", ["agent", "hub"])
def test_install_uses_the_unit_and_agrees_with_it(kind):
    service, unit = Service(kind), settings(kind)["Service"]
    assert service.unit_text() == (UNITS / service.unit.name).read_text()
    assert unit["User"] == service.user
    assert Path("/var/lib", unit["StateDirectory"]) == service.state_dir
    assert unit["LoadCredential"].endswith(f":{service.credential}")


def test_the_agent_outlives_its_jobs_and_waits_for_no_network():
    unit = settings("agent")
    assert not any("network-online" in value for value in unit["Unit"].values())
    assert unit["Service"]["KillMode"] == "mixed"
    assert unit["Service"]["OOMPolicy"] == "continue"
