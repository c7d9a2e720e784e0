from skyeval.protocol import common_pb2 as _common_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class MeterInput(_message.Message):
    __slots__ = ("meters",)
    METERS_FIELD_NUMBER: _ClassVar[int]
    meters: _containers.RepeatedCompositeFieldContainer[Meter]
    def __init__(self, meters: _Optional[_Iterable[_Union[Meter, _Mapping]]] = ...) -> None: ...

class Meter(_message.Message):
    __slots__ = ("sample", "histogram", "service", "instance", "time_ms")
    SAMPLE_FIELD_NUMBER: _ClassVar[int]
    HISTOGRAM_FIELD_NUMBER: _ClassVar[int]
    SERVICE_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    sample: Sample
    histogram: Histogram
    service: str
    instance: str
    time_ms: int
    def __init__(self, sample: _Optional[_Union[Sample, _Mapping]] = ..., histogram: _Optional[_Union[Histogram, _Mapping]] = ..., service: _Optional[str] = ..., instance: _Optional[str] = ..., time_ms: _Optional[int] = ...) -> None: ...

class Sample(_message.Message):
    __slots__ = ("name", "labels", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    labels: _containers.RepeatedCompositeFieldContainer[_common_pb2.Tag]
    value: float
    def __init__(self, name: _Optional[str] = ..., labels: _Optional[_Iterable[_Union[_common_pb2.Tag, _Mapping]]] = ..., value: _Optional[float] = ...) -> None: ...

class Histogram(_message.Message):
    __slots__ = ("name", "buckets")
    class Bucket(_message.Message):
        __slots__ = ("bound", "count")
        BOUND_FIELD_NUMBER: _ClassVar[int]
        COUNT_FIELD_NUMBER: _ClassVar[int]
        bound: float
        count: int
        def __init__(self, bound: _Optional[float] = ..., count: _Optional[int] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    BUCKETS_FIELD_NUMBER: _ClassVar[int]
    name: str
    buckets: _containers.RepeatedCompositeFieldContainer[Histogram.Bucket]
    def __init__(self, name: _Optional[str] = ..., buckets: _Optional[_Iterable[_Union[Histogram.Bucket, _Mapping]]] = ...) -> None: ...
