from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Segments(_message.Message):
    __slots__ = ("segments",)
    SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    segments: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, segments: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Segment(_message.Message):
    __slots__ = ("trace_id", "segment_id", "spans", "service", "instance")
    TRACE_ID_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_ID_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    SERVICE_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    trace_id: bytes
    segment_id: bytes
    spans: _containers.RepeatedScalarFieldContainer[bytes]
    service: bytes
    instance: bytes
    def __init__(self, trace_id: _Optional[bytes] = ..., segment_id: _Optional[bytes] = ..., spans: _Optional[_Iterable[bytes]] = ..., service: _Optional[bytes] = ..., instance: _Optional[bytes] = ...) -> None: ...

class SegmentSpan(_message.Message):
    __slots__ = ("index", "parent_index", "start_ms", "end_ms", "parents", "name", "peer", "type", "layer", "component", "failed", "tags", "events", "skip_analysis")
    class Type(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ENTRY: _ClassVar[SegmentSpan.Type]
        EXIT: _ClassVar[SegmentSpan.Type]
        LOCAL: _ClassVar[SegmentSpan.Type]
    ENTRY: SegmentSpan.Type
    EXIT: SegmentSpan.Type
    LOCAL: SegmentSpan.Type
    class Pair(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: bytes
        value: bytes
        def __init__(self, key: _Optional[bytes] = ..., value: _Optional[bytes] = ...) -> None: ...
    class Parent(_message.Message):
        __slots__ = ("across_threads", "trace_id", "segment_id", "index", "service", "instance", "endpoint", "address")
        ACROSS_THREADS_FIELD_NUMBER: _ClassVar[int]
        TRACE_ID_FIELD_NUMBER: _ClassVar[int]
        SEGMENT_ID_FIELD_NUMBER: _ClassVar[int]
        INDEX_FIELD_NUMBER: _ClassVar[int]
        SERVICE_FIELD_NUMBER: _ClassVar[int]
        INSTANCE_FIELD_NUMBER: _ClassVar[int]
        ENDPOINT_FIELD_NUMBER: _ClassVar[int]
        ADDRESS_FIELD_NUMBER: _ClassVar[int]
        across_threads: bool
        trace_id: bytes
        segment_id: bytes
        index: int
        service: bytes
        instance: bytes
        endpoint: bytes
        address: bytes
        def __init__(self, across_threads: _Optional[bool] = ..., trace_id: _Optional[bytes] = ..., segment_id: _Optional[bytes] = ..., index: _Optional[int] = ..., service: _Optional[bytes] = ..., instance: _Optional[bytes] = ..., endpoint: _Optional[bytes] = ..., address: _Optional[bytes] = ...) -> None: ...
    class Event(_message.Message):
        __slots__ = ("fields",)
        FIELDS_FIELD_NUMBER: _ClassVar[int]
        fields: _containers.RepeatedCompositeFieldContainer[SegmentSpan.Pair]
        def __init__(self, fields: _Optional[_Iterable[_Union[SegmentSpan.Pair, _Mapping]]] = ...) -> None: ...
    INDEX_FIELD_NUMBER: _ClassVar[int]
    PARENT_INDEX_FIELD_NUMBER: _ClassVar[int]
    START_MS_FIELD_NUMBER: _ClassVar[int]
    END_MS_FIELD_NUMBER: _ClassVar[int]
    PARENTS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PEER_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    LAYER_FIELD_NUMBER: _ClassVar[int]
    COMPONENT_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    SKIP_ANALYSIS_FIELD_NUMBER: _ClassVar[int]
    index: int
    parent_index: int
    start_ms: int
    end_ms: int
    parents: _containers.RepeatedCompositeFieldContainer[SegmentSpan.Parent]
    name: bytes
    peer: bytes
    type: SegmentSpan.Type
    layer: int
    component: int
    failed: bool
    tags: _containers.RepeatedCompositeFieldContainer[SegmentSpan.Pair]
    events: _containers.RepeatedCompositeFieldContainer[SegmentSpan.Event]
    skip_analysis: bool
    def __init__(self, index: _Optional[int] = ..., parent_index: _Optional[int] = ..., start_ms: _Optional[int] = ..., end_ms: _Optional[int] = ..., parents: _Optional[_Iterable[_Union[SegmentSpan.Parent, _Mapping]]] = ..., name: _Optional[bytes] = ..., peer: _Optional[bytes] = ..., type: _Optional[_Union[SegmentSpan.Type, str]] = ..., layer: _Optional[int] = ..., component: _Optional[int] = ..., failed: _Optional[bool] = ..., tags: _Optional[_Iterable[_Union[SegmentSpan.Pair, _Mapping]]] = ..., events: _Optional[_Iterable[_Union[SegmentSpan.Event, _Mapping]]] = ..., skip_analysis: _Optional[bool] = ...) -> None: ...
