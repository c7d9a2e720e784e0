"""Builds the inputs of the OAP's meter analyser."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from skyeval.moments import now_ms
from skyeval.protocol.common_pb2 import Tag
from skyeval.protocol.meter_pb2 import Meter, MeterInput, Sample
from skyeval.reporters.oap_client import OWN_SERVICE

# An OAP stores a metric's labels as one text, in which these characters separate.
_UNSTORABLE = str.maketrans(",|", ";/")


def storable(label: str) -> str:
    return label.translate(_UNSTORABLE)


def meter(name: str, labels: Mapping[str, str], value: float = 0) -> Meter:
    tags = [Tag(key=key, value=text) for key, text in labels.items()]
    return Meter(sample=Sample(name=name, labels=tags, value=value))


@lru_cache(maxsize=4096)
def caller_meter(name: str, service: str, model: str, task: str, value: float = 0) -> Meter:
    """Shared between callers: copy it before changing it."""
    labels = {"service_name": service, "model_name": storable(model), "task_name": storable(task)}
    return meter(name, labels, value)


def meter_input(meters: Iterable[Meter], instance: str, time_ms: int | None = None) -> MeterInput:
    """Copies the meters, of which there must be at least one."""
    built = MeterInput(meters=meters)
    first = built.meters[0]
    first.service, first.instance = OWN_SERVICE, instance
    first.time_ms = time_ms or now_ms()
    return built
