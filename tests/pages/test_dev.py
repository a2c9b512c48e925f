"""`shiftbell dev`, as a real process."""

import re

import aiohttp

from tests.support.waiting import eventually

DOCUMENT = """\
apiVersion: shiftbell/v1
kind: schedule
metadata: {name: hello, project: demo}
spec:
  cron: "{{hello-cron}}"
  command: echo
  args: [%s]
"""


async def test_dev_runs_a_file_prints_a_link_that_logs_in_and_deploys_edits(site, tmp_path):
    def save(word):
        (tmp_path / "draft").write_text(DOCUMENT % word)
        (tmp_path / "draft").replace(tmp_path / "hello.yaml")

    save("first-words")
    options = ["--listen", "127.0.0.1:0", "--set", "hello-cron=* * * * * ?"]
    dev = site.start("dev", "hello.yaml", *options)
    await dev.printed("first-words")
    link = re.search(r"Pages: +(\S+)", dev.output)[1]

    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:
        async with browser.get(link) as overview:
            assert "Every second (* * * * * ?, from hello-cron)" in await overview.text()

        async def page_says(words):
            async with browser.get(overview.url / "schedules/demo/hello") as response:
                return words in await response.text()

        await eventually(lambda: page_says("dev leads · 0.1.0"))
        save("[")
        await dev.printed("The last good version stays deployed.")
        save("second-words")
        await dev.printed("second-words")
        assert await page_says("From 0.1.0 to 0.1.1")
    assert await dev.stop() == 0
    assert "Traceback" not in dev.output


async def test_dev_refuses_to_listen_beyond_loopback(shiftbell, tmp_path):
    refused = await shiftbell("dev", tmp_path, "--listen", "0.0.0.0:0", code=2)
    assert "only on loopback" in refused.err
