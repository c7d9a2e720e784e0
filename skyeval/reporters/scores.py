"""Scores and passes as meters."""

from collections.abc import Sequence
from functools import lru_cache

from skyeval.model import Record, ValueType
from skyeval.protocol.meter_pb2 import Meter, MeterInput
from skyeval.reporters.meters import caller_meter, meter, meter_input, storable
from skyeval.reporters.oap_client import METERS, OapClient
from skyeval.reporters.selection import by_subject, feeds_meters

MODEL_SCORE = "gen_ai_model_evaluation_score_ppm"
CALLER_METERS = {ValueType.SCORE: "skyeval_score_ppm", ValueType.BOOLEAN: "skyeval_pass_ppm"}


class ScoreReporter:
    """The OAP averages inputs without weights, so an exact mean needs one input for each subject."""

    def __init__(self, oap: OapClient) -> None:
        self._oap = oap

    def wants(self, record: Record) -> bool:
        return feeds_meters(record)

    async def report(self, records: Sequence[Record]) -> None:
        await self._oap.send(METERS, map(self._input, by_subject(records)))

    def _input(self, records: list[Record]) -> MeterInput:
        subject = records[0].subject
        model = subject.model or subject.kind.value
        blanks, values = [], []
        for record in records:
            blanks.append(caller_meter(CALLER_METERS[record.value_type], subject.service, model, record.task))
            values.append(record.ppm or 0)
            if record.value_type is ValueType.SCORE and subject.model:
                blanks.append(_model_meter(subject.provider, model, subject.service, record.task))
                values.append(record.ppm or 0)
        built = meter_input(blanks, self._oap.instance, subject.end_ms)
        for copy, value in zip(built.meters, values, strict=True):
            copy.sample.value = value
        return built


@lru_cache(maxsize=4096)
def _model_meter(provider: str, model: str, service: str, task: str) -> Meter:
    """The provider and model stay as sent: they name the entity that has the model's other charts."""
    names = {"provider_name": provider, "model_name": model, "service_name": service}
    return meter(MODEL_SCORE, names | {"task_name": storable(task)})
