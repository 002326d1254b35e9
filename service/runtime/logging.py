"""One log stream for gradfit and its libraries, with the request or job id on every line."""

import logging
import sys
from contextvars import ContextVar

import structlog
from structlog.typing import EventDict, Processor

from service.settings import Settings

# A plain context variable, because it is set for every request and structlog's binding costs more.
request_id = ContextVar[str | None]("request_id", default=None)


def _add_request_id(_logger: object, _level: str, event: EventDict) -> EventDict:
    if current := request_id.get():
        event["request_id"] = current
    return event


def configure_logging(settings: Settings) -> None:
    """Send structlog's and the standard library's logs to standard error, in one format."""
    if settings.log_format == "auto":
        as_text = sys.stderr.isatty()
    else:
        as_text = settings.log_format == "text"
    common: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        _add_request_id,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        # Plain tracebacks: richer ones print local variables, which may hold secrets.
        structlog.processors.format_exc_info,
    ]
    renderer: Processor
    if as_text:
        renderer = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
    else:
        renderer = structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[*common, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=common)
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    # DBOS adds a handler of its own unless it finds one.
    logging.getLogger("dbos").handlers = [logging.NullHandler()]
