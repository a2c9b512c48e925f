"""Set up, then run a hub, an agent and the pages on the examples. Options go to `shiftbell dev`."""

import os
import sys

from environment import BIN, ROOT, set_up

set_up("requirements.txt")
os.chdir(ROOT)
os.execv(BIN / "shiftbell", ["shiftbell", "dev", "examples", *sys.argv[1:]])
