"""The arguments and options that several commands take."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, cast

from cyclopts import Group, Parameter, validators

from helix_temporal import PendingCall
from helix_temporal.core.redaction import redact
from helix_temporal.engine.options import ConnectOptions
from helix_workers.cli.exit_codes import UsageError
from helix_workers.cli.output.terminal import visible

UNITS = {"s": "seconds", "min": "minutes", "h": "hours", "d": "days", "w": "weeks"}
"""`m` is left out on purpose: a `6m` meant as months would delete nearly everything as minutes."""

_DURATION = re.compile(rf"([0-9]{{1,8}}(?:\.[0-9]+)?) ?({'|'.join(UNITS)})")
_OPTION = re.compile(r"--?[A-Za-z][\w-]*(=.*)?")
_EXISTING_FOLDER = validators.Path(exists=True, file_okay=False)

AppSpec = Annotated[
    str,
    Parameter(name="APP", help="Where the agents are: `file.py`, `file.py:name` or `module:name`."),
]
ModelName = Annotated[
    str | None,
    Parameter(help="Use this model instead of the agent's own, such as `openai-chat:NAME`."),
]
AsJson = Annotated[bool, Parameter(help="Print only the result, as one JSON object.")]
Tags = Annotated[
    tuple[str, ...], Parameter(help="A tag, as `NAME=VALUE`. Can be repeated.", negative=())
]
Verbose = Annotated[bool, Parameter(help="Show the whole log, with tracebacks.")]


@Parameter(name="*", group=Group("Connection", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class Connection:
    """Where the services are. What is left out comes from the environment."""

    engine: str | None = None
    """`temporal`, `dbos`, `process` or `cloudflare`. Default: `HELIX_ENGINE`, else `temporal`."""
    dbos: str | None = None
    """A Postgres or SQLite URL for DBOS's tables. Default: `HELIX_DBOS`, else with the store."""
    cloudflare: str | None = None
    """The Worker's URL. Default: `HELIX_CLOUDFLARE`, else that of a `d1+` or `do+` store."""
    temporal: str | None = None
    """Temporal's `host:port`. Default: `HELIX_TEMPORAL`, else embedded."""
    namespace: str | None = None
    """Temporal's namespace. Default: `HELIX_NAMESPACE`, else Temporal's own configuration."""
    store: str | None = None
    """A URL such as `postgresql://HOST/DATABASE` or `d1+https://HOST`, or `sqlite`, `postgres`,
    `redis` or `memory`. Default: `HELIX_STORE`, else `sqlite`."""
    stream: str | None = None
    """A Redis URL or `redis`, for live text. Default: `HELIX_STREAM`, else the store."""
    blobs: str | None = None
    """`s3://BUCKET/PREFIX`, for large parts and files. Default: `HELIX_BLOBS`, else the store."""
    app: str | None = None
    """The name under which sessions and versions are kept. Default: `HELIX_APP`."""
    data_dir: Path | None = None
    """Where embedded services keep their data. Default: `HELIX_DATA_DIR`, else `.helix`."""

    @property
    def options(self) -> ConnectOptions:
        """These options as keyword arguments for `connect`, `local` and `Worker`."""
        return cast(ConnectOptions, asdict(self))

    @property
    def flags(self) -> list[str]:
        """These options as command-line flags, with passwords redacted."""
        given = ((name, value) for name, value in self.options.items() if value is not None)
        return [f"--{name.replace('_', '-')}={redact(str(value))}" for name, value in given]

    def suggest(self, command: str, *ids: str) -> str:
        """A `helix sessions` command line with these options, ready to paste."""
        ids = ("--", *ids) if any(each.startswith("-") for each in ids) else ids
        return visible(shlex.join(["helix", "sessions", command, *self.flags, *ids]))

    def suggest_chat(self, session_id: str) -> str:
        """A `helix chat` command line for a session, ready to paste."""
        option = [f"--session={session_id}"] if session_id[0] == "-" else ["--session", session_id]
        return visible(shlex.join(["helix", "chat", "APP", *self.flags, *option]))

    def suggest_answers(self, session_id: str, calls: Sequence[PendingCall]) -> str:
        """The commands that answer `calls`, one per line. A sleep has none."""
        lines = []
        for call in calls:
            ids = session_id, call.call_id
            if call.kind == "approval":
                lines += [self.suggest("approve", *ids), self.suggest("deny", *ids)]
            elif call.kind == "client":
                lines += [f"{self.suggest('answer', *ids)} VALUE"]
        return "\n".join(f"  {line}" for line in lines)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ConversationOptions:
    """Which agent and session `helix run` and `helix chat` use."""

    session: str | None = None
    """The session to continue, or to create."""
    workspace: Annotated[Path | None, Parameter(validator=_EXISTING_FOLDER)] = None
    """Give a new session a copy of this folder, which is only read."""
    model: ModelName = None
    agent: str | None = None
    """Which agent, if APP has several."""
    tag: Tags = ()


FROM_ENVIRONMENT = Connection()
NEW_CONVERSATION = ConversationOptions()


def parse_time(option: str, text: str) -> datetime | timedelta:
    """A delay such as `3d`, or an ISO 8601 time. One without an offset is in the local zone."""
    if _DURATION.fullmatch(text):
        return parse_duration(option, text)
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise UsageError(
            f"{option} takes a time such as 2030-01-31T09:00, or a number and a unit "
            f"({', '.join(UNITS)}) such as 3d, not {text!r}."
        ) from None


def parse_duration(option: str, text: str) -> timedelta:
    """Read an option's value, such as `30d`."""
    if not (given := _DURATION.fullmatch(text)):
        raise UsageError(
            f"{option} takes a number and a unit ({', '.join(UNITS)}), such as 30d, not {text!r}."
        )
    return timedelta(**{UNITS[given[2]]: float(given[1])})


def reject_unknown_option(text: str, command: str) -> None:
    """Raise if `text` looks like an option. The parser would take a mistyped one for free text."""
    if _OPTION.fullmatch(text):
        raise UsageError(f"Unknown option: {text.partition('=')[0]}. See `{command} --help`.")
