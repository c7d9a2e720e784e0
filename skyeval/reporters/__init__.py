"""Sends results and skyeval's own health to the OAP and to an OpenTelemetry backend."""

import grpc

from skyeval.ports import Reporter
from skyeval.reporters.health import report_health
from skyeval.reporters.judge_traces import JudgeTraces
from skyeval.reporters.logs import LogReporter
from skyeval.reporters.oap_client import OapClient
from skyeval.reporters.otlp import OtlpClient, OtlpReporter
from skyeval.reporters.regressions import Regression, RegressionReporter
from skyeval.reporters.scores import ScoreReporter
from skyeval.reporters.span_events import SpanEventReporter
from skyeval.settings.environment import Settings

__all__ = ["JudgeTraces", "Regression", "RegressionReporter", "build_reporters", "report_health"]


def build_reporters(settings: Settings, channel: grpc.aio.Channel | None) -> dict[str, Reporter]:
    """One reporter for each channel of the outbox, so that one's failure repeats nothing of another's."""
    reporters: dict[str, Reporter] = {}
    if channel is not None:
        oap = OapClient(settings, channel)
        reporters |= {"meter": ScoreReporter(oap), "log": LogReporter(oap), "event": SpanEventReporter(oap)}
    if settings.otlp_endpoint:
        reporters["otlp"] = OtlpReporter(OtlpClient(settings.otlp_endpoint))
    return reporters
