"""Draws docs/timeline.png from a made-up plant. With --all, also every page in every look."""

import argparse
import asyncio
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from shiftbell.times import HOUR, MINUTE, SECOND
from shiftbell_hub.hub import HubOptions
from shiftbell_hub.pages import paths
from shiftbell_hub.pages.login import login_link
from shiftbell_hub.server import serving
from shiftbell_hubclient import HubClient
from tests.support.browsers import chromium
from tests.support.clock import START, ManualClock
from tests.support.sample_plant import ENV, SamplePlant

PICTURE = Path(__file__).resolve().parent.parent / "docs/timeline.png"
NOW = START - 6 * HOUR + 3 * MINUTE + 20 * SECOND
LOOKS = {"wide": (1280, "light"), "tablet": (768, "dark"), "phone": (390, "light")}


def addresses(plant):
    why = {"why": "logistics/upload-positions", "near": NOW - 30 * MINUTE}
    found = {
        "timeline-why": paths.timeline_page(ENV, **why),
        "timeline-week": paths.timeline_page(ENV, range="7d"),
        "run": paths.run_page(plant.retried_run.run_id),
        "error": paths.run_page("no-such-run"),
        "login": "/login",
    }
    for fill, env in (("full", ENV), ("empty", "devtest")):
        found[f"schedule-{fill}"] = paths.schedule_page(env, "finance/close-orders")
        for name in ("overview", "timeline", "fleet", "events", "readers"):
            found[f"{name}-{fill}"] = getattr(paths, f"{name}_page")(env)
    return found


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", type=Path, metavar="FOLDER", help="where to put the others")
    folder = parser.parse_args().all
    with tempfile.TemporaryDirectory() as state:
        options = HubOptions(state_dir=Path(state), port=0)
        async with serving(options, ManualClock(NOW)) as hub, chromium() as browser:
            token = (hub.state_dir / "admin.token").read_text().strip()
            async with HubClient(hub.url, token) as client:
                pages = addresses(await SamplePlant(hub, client).build())

            async def shoot(width, scheme, scale, targets):
                page = await browser.new_page(
                    viewport={"width": width, "height": 500},
                    color_scheme=scheme,
                    device_scale_factor=scale,
                )
                await page.goto(login_link(hub, hub.url, token))
                for path, address in targets.items():
                    await page.goto(hub.url + address)
                    height = await page.evaluate("document.documentElement.scrollHeight")
                    await page.set_viewport_size({"width": width, "height": height})
                    await page.screenshot(path=path)
                    await page.set_viewport_size({"width": width, "height": 500})
                await page.close()

            await shoot(1280, "light", 1.5, {PICTURE: pages["timeline-why"]})
            for look, (width, scheme) in LOOKS.items() if folder else ():
                targets = {folder / f"{name}-{look}.png": at for name, at in pages.items()}
                await shoot(width, scheme, 1, targets)


if __name__ == "__main__":
    asyncio.run(main())
