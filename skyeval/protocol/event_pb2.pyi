from skyeval.protocol import common_pb2 as _common_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class AttachedEvent(_message.Message):
    __slots__ = ("start", "name", "end", "tags", "summary", "link")
    class Time(_message.Message):
        __slots__ = ("seconds", "nanos")
        SECONDS_FIELD_NUMBER: _ClassVar[int]
        NANOS_FIELD_NUMBER: _ClassVar[int]
        seconds: int
        nanos: int
        def __init__(self, seconds: _Optional[int] = ..., nanos: _Optional[int] = ...) -> None: ...
    class Figure(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class Link(_message.Message):
        __slots__ = ("trace_id", "segment_id", "span_index")
        TRACE_ID_FIELD_NUMBER: _ClassVar[int]
        SEGMENT_ID_FIELD_NUMBER: _ClassVar[int]
        SPAN_INDEX_FIELD_NUMBER: _ClassVar[int]
        trace_id: str
        segment_id: str
        span_index: str
        def __init__(self, trace_id: _Optional[str] = ..., segment_id: _Optional[str] = ..., span_index: _Optional[str] = ...) -> None: ...
    START_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    LINK_FIELD_NUMBER: _ClassVar[int]
    start: AttachedEvent.Time
    name: str
    end: AttachedEvent.Time
    tags: _containers.RepeatedCompositeFieldContainer[_common_pb2.Tag]
    summary: _containers.RepeatedCompositeFieldContainer[AttachedEvent.Figure]
    link: AttachedEvent.Link
    def __init__(self, start: _Optional[_Union[AttachedEvent.Time, _Mapping]] = ..., name: _Optional[str] = ..., end: _Optional[_Union[AttachedEvent.Time, _Mapping]] = ..., tags: _Optional[_Iterable[_Union[_common_pb2.Tag, _Mapping]]] = ..., summary: _Optional[_Iterable[_Union[AttachedEvent.Figure, _Mapping]]] = ..., link: _Optional[_Union[AttachedEvent.Link, _Mapping]] = ...) -> None: ...

class ServiceEvent(_message.Message):
    __slots__ = ("id", "source", "name", "is_error", "message", "parameters", "start_ms", "end_ms", "layer")
    class Source(_message.Message):
        __slots__ = ("service",)
        SERVICE_FIELD_NUMBER: _ClassVar[int]
        service: str
        def __init__(self, service: _Optional[str] = ...) -> None: ...
    class ParametersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    IS_ERROR_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    START_MS_FIELD_NUMBER: _ClassVar[int]
    END_MS_FIELD_NUMBER: _ClassVar[int]
    LAYER_FIELD_NUMBER: _ClassVar[int]
    id: str
    source: ServiceEvent.Source
    name: str
    is_error: bool
    message: str
    parameters: _containers.ScalarMap[str, str]
    start_ms: int
    end_ms: int
    layer: str
    def __init__(self, id: _Optional[str] = ..., source: _Optional[_Union[ServiceEvent.Source, _Mapping]] = ..., name: _Optional[str] = ..., is_error: _Optional[bool] = ..., message: _Optional[str] = ..., parameters: _Optional[_Mapping[str, str]] = ..., start_ms: _Optional[int] = ..., end_ms: _Optional[int] = ..., layer: _Optional[str] = ...) -> None: ...
