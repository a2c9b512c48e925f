import re
import sys
from pathlib import Path

from shiftbell_hubclient import HubClient
from shiftbell_hubclient.transport import Transport
from tests.support.waiting import eventually

PAGE = (Path(__file__).parents[2] / "docs" / "client.md").read_text()


async def test_the_examples_run_against_a_real_hub_and_agent(site):
    async def run(example):
        program = site.start("-c", example, program=sys.executable)
        assert await program.exited() == 0, program.output
        return program.output

    async def deployed():
        return [copy for copy in await site.client.fleet() if copy.state == "running"]

    deploy, invoke, ask, follow = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    await site.start_hub()
    await site.start_agent("line-1")
    assert "Deployed demo/hello 0.1.0 to devtest." in await run(deploy)
    await eventually(deployed)
    assert (
        await run(invoke) == "stdout hello\nsystem The command exited with 0.\nThe run succeeded\n"
    )
    answers = await run(ask)
    assert "demo/hello last succeeded" in answers and "Did you mean demo/hello?" in answers
    assert await run(follow) == "demo/hello The command exited with 0.\n"

    [row] = (await site.client.status("demo/hello")).schedules
    assert [(copy.agent, copy.role) for copy in row.copies] == [("line-1", "leader")]


def test_every_method_is_listed():
    methods = {name for name in set(dir(HubClient)) - set(dir(Transport)) if name[0] != "_"}
    assert {name for name in methods if f"`{name}`" not in PAGE} == set()
