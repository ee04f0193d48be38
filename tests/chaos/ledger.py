"""The tools' side effects, in a file that neither Temporal nor the store knows of."""

import json
import os
from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Effect:
    """One run of a tool's body. `order` names what the model asked for, whatever the call's id."""

    tool: str
    order: str
    call_id: str
    idempotency_key: str
    pid: int
    at: float = 0
    seconds: float = 0
    """How long the body means to go on."""
    returned_at: float | None = None


def record(path, effect):
    """One appending write, so that a kill leaves a whole line or none. A return is a second."""
    fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    try:
        os.write(fd, f"{json.dumps(asdict(effect))}\n".encode())
    finally:
        os.close(fd)


def read(path, offset=0):
    with path.open("rb") as file:
        file.seek(offset)
        lines = [Effect(**json.loads(line)) for line in file if line.endswith(b"\n")]
    return list({(effect.call_id, effect.pid, effect.at): effect for effect in lines}.values())
