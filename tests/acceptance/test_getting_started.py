"""The how-to, followed as it is written but for the port."""

import re
import shlex
from pathlib import Path

from tests.support.ports import reserved_port
from tests.support.waiting import eventually

PAGE = Path(__file__).parents[2] / "docs" / "getting-started.md"


async def test_the_how_to_leads_from_an_empty_hub_to_a_run(site, tmp_path):
    address = f"127.0.0.1:{reserved_port()}"
    page = PAGE.read_text().replace("127.0.0.1:8470", address)
    (tmp_path / "disk-check.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])

    async def has_joined():
        return "line-3" in (await site.run("get", "agents")).out

    printed = {}
    for line in re.findall(r"^shiftbell (.*)$", page, re.MULTILINE):
        match shlex.split(line):
            case ["hub", *options]:
                await site.start("hub", *options, "--listen", address).printed("is listening")
            case ["agent", *options]:
                site.start("agent", *options)
                await eventually(has_joined)
            case [*words, "<", file]:
                await site.run(*words, stdin=(tmp_path / file).read_text())
            case [*words, ">", file]:
                (tmp_path / file).write_text((await site.run(*words)).out)
            case ["status"]:  # its exit code may tell of a tick that a busy machine missed
                printed["status"] = (await site.run("status", code=None)).out
            case words:
                printed[words[0]] = (await site.run(*words)).out

    assert "Filesystem" in printed["invoke"]
    assert "plant/disk-check" in printed["status"]
    assert "The command exited with 0." in printed["logs"]
