"""How messages reach standard error: as lines for people, or as one JSON object a line."""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime
from typing import Literal

from lorakiln import progress
from lorakiln.schemas.escaping import escaped_line

LogFormat = Literal["text", "json"]


class _Handler(logging.Handler):
    format_name: LogFormat = "text"

    def emit(self, record: logging.LogRecord) -> None:
        message, error = record.getMessage(), record.exc_info and record.exc_info[1]
        trace = "".join(traceback.format_exception(error)).splitlines() if error else []
        line = "\n  ".join(map(escaped_line, [f"lorakiln: {message}", *trace]))
        if self.format_name == "json":
            time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            fields = {
                "time": time,
                "level": record.levelname.lower(),
                "message": "\n".join([message, *trace]),
            }
            line = json.dumps(fields | getattr(record, "fields", {}))
        print(line, file=sys.stderr, flush=True)


HANDLER = _Handler()


def use_format(name: LogFormat) -> LogFormat:
    HANDLER.format_name = name
    progress.log.setLevel(logging.INFO if name == "json" else logging.WARNING)
    return name


def say_error(message: str, error: Exception | None = None, **fields: str) -> None:
    """Prints an error's message whatever the log level, with the traceback of `error` if given."""
    record = {"msg": message, "levelname": "ERROR", "exc_info": (None, error, None)}
    HANDLER.handle(logging.makeLogRecord(record | {"fields": fields}))
