"""The slash commands of a chat, and how to recognise them."""

import re
from typing import Final

EDIT: Final = "/edit"
EXIT: Final = "/exit"
HELP: Final = "/help"
RETRY: Final = "/retry"
SAY: Final = "/say"
UNDO: Final = "/undo"

COMMANDS = {EDIT, EXIT, HELP, RETRY, SAY, UNDO}

HELP_TEXT = f"""\
{UNDO}            take back your last message, and all that followed it
{EDIT} [N] TEXT   run TEXT in place of your last message, or your Nth; {EDIT} alone lists them
{RETRY} [TEXT]    go on with a turn that failed or was interrupted, or else run the last one afresh
{SAY} TEXT        send TEXT as a message, whatever it starts with and whatever is being asked
{EXIT}            leave, as Ctrl-D does
Ctrl-C           interrupt the turn; at the prompt, leave"""


def split_command(line: str) -> tuple[str, str]:
    """Split a line into its first word and the rest."""
    word, *rest = line.split(maxsplit=1) or [""]
    return word, "".join(rest).strip()


def looks_like_a_command(word: str) -> bool:
    """Whether `word` has a command's form, as `/udno` does and the path `/etc/hosts` doesn't."""
    return bool(re.fullmatch(r"/[A-Za-z]+", word))
