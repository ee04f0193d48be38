"""The log as one JSON object a line, for a collector to read."""

import json
import logging
from datetime import UTC, datetime

from helix_activities.boundary import working_on
from helix_temporal.core.secrets import redact


class JsonLines(logging.Formatter):
    """Each line has `fields`, and the session and run that its task was busy with."""

    def __init__(self, **fields: str | None) -> None:
        super().__init__()
        self.fields = fields

    def format(self, record: logging.LogRecord) -> str:
        fence = working_on.get()
        error = record.exc_info
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": redact(record.getMessage()),
            **self.fields,
            "session": fence and fence.session_id,
            "run": fence and fence.run_id,
            "code": getattr(record, "code", None),
            "exception": redact(self.formatException(error)) if error else None,
        }
        return json.dumps({k: v for k, v in line.items() if v is not None}, default=str)
