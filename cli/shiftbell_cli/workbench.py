"""What `dev` runs: a hub and an agent, with some files kept deployed."""

import asyncio
from pathlib import Path

from shiftbell.api.deploying import VariableSpec
from shiftbell.documents import Documents, load
from shiftbell.errors import InvalidError, ShiftbellError
from shiftbell.private_files import read_credential
from shiftbell_agent.agent import Agent, AgentOptions
from shiftbell_agent.schedule_files import ScheduleFiles
from shiftbell_agent.service import serve
from shiftbell_cli.printing import busy, say
from shiftbell_cli.remote import FALLBACK_ENV as ENV
from shiftbell_hub.hub import HubOptions
from shiftbell_hub.pages.login import login_link
from shiftbell_hub.server import ADMIN_TOKEN_FILE, serving
from shiftbell_hubclient import HubClient

LOOK_SECONDS = 0.5


class Workbench:
    def __init__(self, paths: tuple[Path, ...], values: dict[str, str], folder: Path) -> None:
        self._paths, self._values, self._folder = paths, values, folder
        self._files = ScheduleFiles(paths, values)

    async def serve(self, host: str, port: int) -> None:
        with busy("Reading documents"):
            documents = self._load()
        options = HubOptions(state_dir=self._folder / "hub", host=host, port=port)
        token_file = options.state_dir / ADMIN_TOKEN_FILE
        async with (
            serving(options) as hub,
            HubClient(hub.url, admin_token := read_credential(token_file)) as client,
        ):
            with busy("Deploying"):
                await self._deploy(client, documents)
            link = login_link(hub, hub.url, admin_token)
            say(f"Pages:     {link}")
            say(f"Commands:  shiftbell login {hub.url} --token-file {token_file}\n")
            token = (await client.create_token("agent", ENV)).token
            agent = Agent(
                AgentOptions(state_dir=self._folder / "agent", name="dev", hub=hub.url, token=token)
            )
            following = asyncio.create_task(self._follow_edits(client, agent))
            try:
                await serve(agent)
            finally:
                following.cancel()

    def _load(self) -> Documents:
        self._files.read()  # only to learn which files to watch
        documents = load(self._paths)
        documents.check()
        if not documents.schedules:
            raise InvalidError("There are no schedules there. `shiftbell init NAME` writes one.")
        return documents

    async def _deploy(self, client: HubClient, documents: Documents) -> list[str]:
        names = {schedule.name for schedule in documents.schedules}
        values = [
            VariableSpec(name if "/" in name else f"{project}/{name}", value, ENV)
            for project in {name.partition("/")[0] for name in names}
            for name, value in self._values.items()
        ]
        variables = {(each.name, each.env): each for each in (*documents.variables, *values)}
        changes = await client.apply(documents.schedules, [*variables.values()], deploy_to=ENV)
        for status in (await client.status(env=ENV)).schedules:
            if status.source == "hub" and status.schedule not in names:
                changes.append(await client.undeploy(status.schedule, ENV))
        return [change.message for change in changes if change.action != "unchanged"]

    async def _follow_edits(self, client: HubClient, agent: Agent) -> None:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            if self._files.is_current(self._files.stamps()):
                continue
            try:
                for message in await self._deploy(client, await asyncio.to_thread(self._load)):
                    agent.printer.info(message)
            except ShiftbellError as error:
                agent.printer.error(f"{error}\nThe last good version stays deployed.")
