"""The lines that are commands in a chat."""

import re
from typing import Final

EDIT: Final = "/edit"
EXIT: Final = "/exit"
HELP: Final = "/help"
RETRY: Final = "/retry"
SAY: Final = "/say"
UNDO: Final = "/undo"

COMMANDS = {EDIT, EXIT, HELP, RETRY, SAY, UNDO}

MANUAL = f"""\
{UNDO}            take back your last message, and all that followed it
{EDIT} [N] TEXT   run TEXT in place of your last message, or your Nth; {EDIT} alone lists them
{RETRY} [TEXT]    go on with a turn that failed or was interrupted, or else run the last one afresh
{SAY} TEXT        send TEXT as a message, whatever it starts with and whatever is being asked
{EXIT}            leave, as Ctrl-D does
Ctrl-C           interrupt the turn; at the prompt, leave"""


def split_command(line: str) -> tuple[str, str]:
    """A line's first word, and the rest."""
    word, *rest = line.split(maxsplit=1) or [""]
    return word, "".join(rest).strip()


def looks_like_a_command(word: str) -> bool:
    """A mistyped command shouldn't reach the model. A path, such as `/etc/hosts`, may."""
    return bool(re.fullmatch(r"/[A-Za-z]+", word))
