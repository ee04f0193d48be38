"""Runs a test where there is no network but loopback, for a program that has no sandbox."""

import os
import socket
import subprocess
import sys

# Brings `lo` up, with no need for `ip`, and becomes the rest of its arguments.
_ENTER = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


PYTHON_WITH_ONLY_LOOPBACK = ("unshare", "--map-root-user", "--net", sys.executable, "-c", _ENTER)
"""A command that takes Python's own arguments."""


def has_only_loopback():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def run_with_only_loopback(request):
    """If this process has a network, run the test in one that has none, and return True."""
    if os.environ.get("HELIX_TEST_LOOPBACK"):
        assert has_only_loopback()
        return False
    pytest = ("-m", "pytest", "-q", "-n0", "-m", "", "-p", "no:cacheprovider", request.node.nodeid)
    ran = subprocess.run(
        [*PYTHON_WITH_ONLY_LOOPBACK, *pytest],
        cwd=request.config.rootpath,
        env=os.environ | {"HELIX_TEST_LOOPBACK": "1"},
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return True
