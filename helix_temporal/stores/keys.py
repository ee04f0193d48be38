"""Ids as a backend sees them: plain ASCII, so that no id is ever syntax."""

import re
from datetime import UTC, datetime, timedelta
from urllib.parse import quote, unquote

from helix_temporal.core.ids import short_hash, tree_of
from helix_temporal.core.serialization import to_bytes
from helix_temporal.core.session.records import SessionRecord

MAX_ESCAPED_LENGTH = 600
"""Room for an id of 200 bytes, whichever they are."""
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PLAIN = re.compile(r"[A-Za-z0-9_.~-]*")
_POSITION = re.compile(r"[0-9]{17}\.[0-9a-f]{12}")


def escape(text: str) -> str:
    """`text` with all but letters, digits and `_.-~` percent-encoded, and hashed if it is long."""
    escaped = text if _PLAIN.fullmatch(text) else quote(to_bytes(text), safe="")
    return escaped if len(escaped) <= MAX_ESCAPED_LENGTH else f"={short_hash(text, 64)}"


def unescape(name: str) -> str:
    """What `escape` was given, unless it had to hash it."""
    return unquote(name, errors="surrogatepass")


def session_key(session_id: str) -> str:
    """`<tree>:<session>`."""
    return f"{tree_of(session_id)}:{escape(session_id)}"


def status_topic(session_id: str) -> str:
    """Woken when the version moves. The session's key itself is woken for every event and delta."""
    return f"{session_key(session_id)}:status"


def deltas_key(session: SessionRecord) -> str:
    """Names the incarnation too, since deltas are not fenced."""
    return f"{session_key(session.id)}:{session.incarnation}"


def revision(session: SessionRecord) -> str:
    """Never the same twice, even when an id is deleted and used again."""
    return f"{session.incarnation}.{session.revision}"


def position(session: SessionRecord) -> str:
    """The session's place in listings."""
    return f"{microseconds(session.created_at):017d}.{session.incarnation}"


def is_position(text: str) -> bool:
    """Whether `position` could have given `text`."""
    return isinstance(text, str) and bool(_POSITION.fullmatch(text))


def microseconds(moment: datetime) -> int:
    """A time, as a backend indexes it."""
    return (moment - EPOCH) // timedelta(microseconds=1)
