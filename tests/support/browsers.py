"""The system's Chromium, driven by Playwright."""

import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright


@asynccontextmanager
async def chromium():
    program = shutil.which("chromium")
    assert program, "The pages are tested in Chromium. Install Debian's package of that name."
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program)
        try:
            yield browser
        finally:
            await browser.close()
