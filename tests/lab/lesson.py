"""Runs `levee lab`, and finds the commands of docs/teaching.md."""

import subprocess
import sys

from docs.pages import page
from docs.test_examples import shows

__all__ = ["LAB", "LESSON", "lab", "shown", "shows"]

LAB = (sys.executable, "-m", "levee", "lab")
LESSON = page("docs/teaching.md")


def lab(*arguments, **options):
    return subprocess.run(
        [*LAB, *arguments], capture_output=True, text=True, timeout=180, **options
    )


def shown(start):
    found = [command for command in LESSON.commands if str(command).startswith(start)]
    assert found, f"the lesson has no `{start}`"
    return found
