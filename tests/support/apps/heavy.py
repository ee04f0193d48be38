"""An app whose import does what the workflow sandbox forbids, as heavy libraries do."""

import os
import threading
import time
import uuid

from helix_temporal import Agent
from helix_temporal.testing import ScriptedModel, call
from tests.support.apps.effects import Effects

Effects().add("imported")
STARTED = time.time(), uuid.uuid4(), os.urandom(8)
threading.Thread(target=threading.Event().wait, daemon=True).start()


def predict() -> str:
    return "cat"


agents = [
    Agent(name, model=ScriptedModel(call("predict"), "A cat."), tools=[predict], local=local)
    for name, local in [("heavy", False), ("local-heavy", True)]
]
