"""Runs first inside the single file: commands must not inherit the launcher's lock."""

import os
import sys

if seal := sys._xoptions.get("shiftbell_seal"):
    os.set_inheritable(int(seal), False)
