"""A program that forks as a preloading server does, and leaves a client and an iterator open."""

import os
import sys

from helix_temporal import HelixError
from helix_temporal.sync import connect

helix = connect()
session = helix.session("s")


def turn():
    print(helix.execute("echo", "hi", session_id="s").result().output, len(session.runs()))


def in_a_child(*actions):
    sys.stdout.flush()
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        return
    for action in actions:
        try:
            action()
        except HelixError as error:
            print(error.message)
    sys.exit()


in_a_child(turn)
turn()
run, events = session.run(), session.events(follow=True)
next(events)
in_a_child(turn, run.result)
turn()
