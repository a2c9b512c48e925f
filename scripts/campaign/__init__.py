"""The fault campaign: a `factory` of real processes, the `faults` it meets, and the `audit`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))  # for tests.support
