"""The main promise, with real processes: an outage and a crash lose nothing and double nothing."""

from datetime import datetime, timedelta

from tests.support.waiting import eventually

SCHEDULES = """
apiVersion: shiftbell/v1
kind: schedule
metadata: { name: stamp, project: plant }
spec:
  cron: "* * * * * ?"
  command: sh
  args:
    - -c
    - |
      echo "$SHIFTBELL_SCHEDULED_AT $SHIFTBELL_RUN_ID" >> stamps
      echo "out $SHIFTBELL_RUN_ID"
      echo "err $SHIFTBELL_RUN_ID" >&2
      if [ -e hold ]; then
        echo "$SHIFTBELL_RUN_ID" > held
        while [ -e hold ]; do sleep 0.05; done
      fi
  workingDir: FOLDER
"""


def ticks_in(record):
    first = datetime.fromisoformat(record["scheduled_at"])
    return [first + timedelta(seconds=n) for n in range(record.get("ticks", 1))]


async def test_every_run_arrives_once_in_order_after_an_outage_and_a_crash(site, tmp_path):
    stamps, hold, held = tmp_path / "stamps", tmp_path / "hold", tmp_path / "held"
    stamps.touch()
    (tmp_path / "plant.yaml").write_text(SCHEDULES.replace("FOLDER", str(tmp_path)))

    def started():
        """Tick and run ID of each start, as the job itself wrote them."""
        return [line.split() for line in stamps.read_text().split("\n")[:-1]]

    async def more_runs(count):
        wanted = len(started()) + count
        await eventually(lambda: len(started()) >= wanted)

    async def on_hub():
        events = site.client.events(env="devtest", family="schedule", with_body=True)
        return [event.body async for event in events]

    await site.start_hub()
    agent = await site.start_agent("line-3", "--schedules", tmp_path / "plant.yaml")
    await eventually(on_hub)

    assert await site.hub.stop() == 0
    await more_runs(2)
    hold.touch()
    try:
        cut_short = (await eventually(lambda: held.exists() and held.read_text())).strip()
        agent.kill()
    finally:
        hold.unlink()
    agent.start()
    await more_runs(2)

    await site.restart_hub()
    await more_runs(1)
    expected = started()
    last_run = expected[-1][1]

    async def all_have_arrived():
        if last_run in {record["run_id"] for record in await on_hub()}:
            return [line async for line in site.client.logs(run_id=last_run, query="exited")]
        return None

    await eventually(all_have_arrived)
    assert await agent.stop() == 0

    ticks = [tick for tick, _ in started()]
    assert len(set(ticks)) == len(ticks), "a tick ran twice"

    listing = ("events", "list", "--family", "schedule", "--with-body", "--json")
    records = [row["body"] for row in (await site.run(*listing, "--env", "devtest")).rows]
    kept = [row["body"] for row in (await site.run(*listing, "--state-dir", "line-3")).rows]
    arrived = [record["run_id"] for record in records]
    assert arrived == [record["run_id"] for record in kept][: len(arrived)]
    assert len(set(arrived)) == len(arrived)

    run_ids = [run_id for _, run_id in expected]
    runs = [record for record in records if record["run_id"] in run_ids]
    assert [[run["scheduled_at"], run["run_id"]] for run in runs] == expected
    interrupted = {run["run_id"] for run in runs if run["outcome"] == "interrupted"}
    # The record of the run before may not have reached the disk yet when the agent was killed.
    assert interrupted - {run_ids[run_ids.index(cut_short) - 1]} == {cut_short}
    assert {run["outcome"] for run in runs} == {"succeeded", "interrupted"}

    last_tick = datetime.fromisoformat(expected[-1][0])
    accounted = sorted(tick for record in records for tick in ticks_in(record) if tick <= last_tick)
    assert accounted == [accounted[0] + timedelta(seconds=n) for n in range(len(accounted))]

    lines = (await site.run("logs", "plant/stamp", "--env", "devtest", "--json")).rows
    for run_id in run_ids:
        if run_id not in interrupted:
            own = sorted((row["stream"], row["line"]) for row in lines if row["run_id"] == run_id)
            assert own == [
                ("stderr", f"err {run_id}"),
                ("stdout", f"out {run_id}"),
                ("system", "The command exited with 0."),
            ]
