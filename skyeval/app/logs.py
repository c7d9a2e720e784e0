"""Log output: JSON lines for a collector, plain lines for a terminal, and never conversations or keys."""

import logging
import sys
import traceback

import structlog
from structlog.typing import EventDict


def _without_message(_: object, __: str, event: EventDict) -> EventDict:
    """An exception's message may quote the text that caused it, so only its type and place are kept."""
    error = event.pop("exc_info", None)
    error = sys.exc_info() if error is True else error
    error = error[1] if isinstance(error, tuple) else error
    if isinstance(error, BaseException):
        event["error"] = type(error).__name__
        event["at"] = [
            f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)[-6:]
        ]
    return event


def configure_logs(level: str) -> None:
    common = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso"),
        _without_message,
        structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer(),
    ]
    structlog.configure(
        processors=common,  # type: ignore[arg-type]
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
    # Below warnings, libraries log URLs and payloads.
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *common]  # type: ignore[list-item]
        )
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
