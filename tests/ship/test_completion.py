import os
import subprocess
from pathlib import Path

from tests.support.site import INSTALLED

PRESS_TAB = """
eval "$(shiftbell completion bash)"
COMP_WORDS=(shiftbell install agent --dry) COMP_CWORD=3
_shiftbell_completion shiftbell
COMP_WORDS=(shiftbell un) COMP_CWORD=1
_shiftbell_completion shiftbell
echo "${COMPREPLY[@]}"
"""


def test_bash_completes_options_and_commands():
    path = f"{Path(INSTALLED).parent}:{os.defpath}"
    done = subprocess.run(["bash", "-c", PRESS_TAB], env={"PATH": path}, capture_output=True)
    assert done.stdout == b"--dry-run uninstall undeploy\n", done.stderr


async def test_zsh_and_fish_get_scripts_of_their_own(shiftbell):
    assert "#compdef shiftbell" in (await shiftbell("completion", "zsh")).out
    assert "fish_complete" in (await shiftbell("completion", "fish")).out
