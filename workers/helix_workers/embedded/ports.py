"""Finds free ports on the loopback interface."""

import random
import socket
from itertools import islice

HOST = "127.0.0.1"

# Below the range that the kernel gives to outgoing connections, one of which could otherwise take
# a server's port while the server restarts.
_CANDIDATES = range(20_000, 32_768)


def is_free(port: int) -> bool:
    """Whether a server could listen on `port` right now."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
        return True


def free_ports(count: int) -> list[int]:
    """Distinct ports that are free now. Someone else may still get to one first."""
    shuffled = random.sample(_CANDIDATES, len(_CANDIDATES))
    ports = list(islice(filter(is_free, shuffled), count))
    if len(ports) < count:
        raise OSError(f"no port is free on {HOST}")
    return ports
