"""A worker can have a connection open for each of its requests."""

import subprocess
import sys

import pytest

from helix_workers.cli import open_files

PROGRAM = """
import resource, runpy, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (int(sys.argv[2]), int(sys.argv[3])))
runpy.run_path(sys.argv[1])["allow_open_files"](1000)
print(resource.getrlimit(resource.RLIMIT_NOFILE)[0])
"""


@pytest.mark.parametrize(
    ("soft", "hard", "after", "warns"),
    [(1024, 4096, 2000, False), (3000, 4096, 3000, False), (256, 1024, 1024, True)],
)
def test_the_limit_is_raised_as_far_as_is_needed_and_allowed(soft, hard, after, warns):
    command = [sys.executable, "-c", PROGRAM, open_files.__file__, str(soft), str(hard)]

    ended = subprocess.run(command, capture_output=True, text=True, check=True)

    assert int(ended.stdout) == after
    assert ("Raise `ulimit -n` to 2000" in ended.stderr) == warns
