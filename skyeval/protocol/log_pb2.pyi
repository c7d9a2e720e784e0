from skyeval.protocol import common_pb2 as _common_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Log(_message.Message):
    __slots__ = ("time_ms", "service", "instance", "endpoint", "body", "link", "tags", "layer")
    class Json(_message.Message):
        __slots__ = ("text",)
        TEXT_FIELD_NUMBER: _ClassVar[int]
        text: bytes
        def __init__(self, text: _Optional[bytes] = ...) -> None: ...
    class Body(_message.Message):
        __slots__ = ("json",)
        JSON_FIELD_NUMBER: _ClassVar[int]
        json: Log.Json
        def __init__(self, json: _Optional[_Union[Log.Json, _Mapping]] = ...) -> None: ...
    class Link(_message.Message):
        __slots__ = ("trace_id", "segment_id", "span_index")
        TRACE_ID_FIELD_NUMBER: _ClassVar[int]
        SEGMENT_ID_FIELD_NUMBER: _ClassVar[int]
        SPAN_INDEX_FIELD_NUMBER: _ClassVar[int]
        trace_id: str
        segment_id: str
        span_index: int
        def __init__(self, trace_id: _Optional[str] = ..., segment_id: _Optional[str] = ..., span_index: _Optional[int] = ...) -> None: ...
    class Tags(_message.Message):
        __slots__ = ("items",)
        ITEMS_FIELD_NUMBER: _ClassVar[int]
        items: _containers.RepeatedCompositeFieldContainer[_common_pb2.Tag]
        def __init__(self, items: _Optional[_Iterable[_Union[_common_pb2.Tag, _Mapping]]] = ...) -> None: ...
    TIME_MS_FIELD_NUMBER: _ClassVar[int]
    SERVICE_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    ENDPOINT_FIELD_NUMBER: _ClassVar[int]
    BODY_FIELD_NUMBER: _ClassVar[int]
    LINK_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    LAYER_FIELD_NUMBER: _ClassVar[int]
    time_ms: int
    service: str
    instance: str
    endpoint: str
    body: Log.Body
    link: Log.Link
    tags: Log.Tags
    layer: str
    def __init__(self, time_ms: _Optional[int] = ..., service: _Optional[str] = ..., instance: _Optional[str] = ..., endpoint: _Optional[str] = ..., body: _Optional[_Union[Log.Body, _Mapping]] = ..., link: _Optional[_Union[Log.Link, _Mapping]] = ..., tags: _Optional[_Union[Log.Tags, _Mapping]] = ..., layer: _Optional[str] = ...) -> None: ...
