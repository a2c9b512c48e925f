import asyncio
import os

from shiftbell import schedule


@schedule(interval="minute", name="load-average")
def report_load():
    """Prints the host's load."""
    print(f"The load over the last minute was {os.getloadavg()[0]:.2f}.")


@schedule(interval="weekly", on="saturday", at="01:00", retries=2, name="resolver-check")
async def check_resolver():
    """Checks that the host can resolve names."""
    addresses = await asyncio.get_running_loop().getaddrinfo("localhost", 80)
    print(f"localhost is {addresses[0][4][0]}.")
