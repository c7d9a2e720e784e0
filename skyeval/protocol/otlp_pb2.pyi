from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class OtlpRequest(_message.Message):
    __slots__ = ("groups",)
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    groups: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, groups: _Optional[_Iterable[bytes]] = ...) -> None: ...

class OtlpLevel(_message.Message):
    __slots__ = ("owner", "members")
    OWNER_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    owner: bytes
    members: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, owner: _Optional[bytes] = ..., members: _Optional[_Iterable[bytes]] = ...) -> None: ...

class OtlpResource(_message.Message):
    __slots__ = ("attributes",)
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    attributes: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, attributes: _Optional[_Iterable[bytes]] = ...) -> None: ...

class OtlpSpan(_message.Message):
    __slots__ = ("trace_id", "span_id", "parent_id", "name", "kind", "start_ns", "end_ns", "attributes", "events", "status")
    TRACE_ID_FIELD_NUMBER: _ClassVar[int]
    SPAN_ID_FIELD_NUMBER: _ClassVar[int]
    PARENT_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    START_NS_FIELD_NUMBER: _ClassVar[int]
    END_NS_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    trace_id: bytes
    span_id: bytes
    parent_id: bytes
    name: bytes
    kind: int
    start_ns: int
    end_ns: int
    attributes: _containers.RepeatedScalarFieldContainer[bytes]
    events: _containers.RepeatedCompositeFieldContainer[OtlpEvent]
    status: OtlpStatus
    def __init__(self, trace_id: _Optional[bytes] = ..., span_id: _Optional[bytes] = ..., parent_id: _Optional[bytes] = ..., name: _Optional[bytes] = ..., kind: _Optional[int] = ..., start_ns: _Optional[int] = ..., end_ns: _Optional[int] = ..., attributes: _Optional[_Iterable[bytes]] = ..., events: _Optional[_Iterable[_Union[OtlpEvent, _Mapping]]] = ..., status: _Optional[_Union[OtlpStatus, _Mapping]] = ...) -> None: ...

class OtlpEvent(_message.Message):
    __slots__ = ("name", "attributes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    attributes: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, name: _Optional[bytes] = ..., attributes: _Optional[_Iterable[bytes]] = ...) -> None: ...

class OtlpStatus(_message.Message):
    __slots__ = ("code",)
    CODE_FIELD_NUMBER: _ClassVar[int]
    code: int
    def __init__(self, code: _Optional[int] = ...) -> None: ...

class OtlpLog(_message.Message):
    __slots__ = ("time_ns", "body", "attributes", "trace_id", "span_id", "observed_ns", "event_name")
    TIME_NS_FIELD_NUMBER: _ClassVar[int]
    BODY_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    TRACE_ID_FIELD_NUMBER: _ClassVar[int]
    SPAN_ID_FIELD_NUMBER: _ClassVar[int]
    OBSERVED_NS_FIELD_NUMBER: _ClassVar[int]
    EVENT_NAME_FIELD_NUMBER: _ClassVar[int]
    time_ns: int
    body: OtlpValue
    attributes: _containers.RepeatedScalarFieldContainer[bytes]
    trace_id: bytes
    span_id: bytes
    observed_ns: int
    event_name: bytes
    def __init__(self, time_ns: _Optional[int] = ..., body: _Optional[_Union[OtlpValue, _Mapping]] = ..., attributes: _Optional[_Iterable[bytes]] = ..., trace_id: _Optional[bytes] = ..., span_id: _Optional[bytes] = ..., observed_ns: _Optional[int] = ..., event_name: _Optional[bytes] = ...) -> None: ...

class OtlpPair(_message.Message):
    __slots__ = ("key", "value")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    value: OtlpValue
    def __init__(self, key: _Optional[bytes] = ..., value: _Optional[_Union[OtlpValue, _Mapping]] = ...) -> None: ...

class OtlpValue(_message.Message):
    __slots__ = ("text", "flag", "integer", "real", "items", "pairs", "data")
    class Items(_message.Message):
        __slots__ = ("values",)
        VALUES_FIELD_NUMBER: _ClassVar[int]
        values: _containers.RepeatedCompositeFieldContainer[OtlpValue]
        def __init__(self, values: _Optional[_Iterable[_Union[OtlpValue, _Mapping]]] = ...) -> None: ...
    class Pairs(_message.Message):
        __slots__ = ("values",)
        VALUES_FIELD_NUMBER: _ClassVar[int]
        values: _containers.RepeatedCompositeFieldContainer[OtlpPair]
        def __init__(self, values: _Optional[_Iterable[_Union[OtlpPair, _Mapping]]] = ...) -> None: ...
    TEXT_FIELD_NUMBER: _ClassVar[int]
    FLAG_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    PAIRS_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    text: bytes
    flag: bool
    integer: int
    real: float
    items: OtlpValue.Items
    pairs: OtlpValue.Pairs
    data: bytes
    def __init__(self, text: _Optional[bytes] = ..., flag: _Optional[bool] = ..., integer: _Optional[int] = ..., real: _Optional[float] = ..., items: _Optional[_Union[OtlpValue.Items, _Mapping]] = ..., pairs: _Optional[_Union[OtlpValue.Pairs, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...

class OtlpReply(_message.Message):
    __slots__ = ("partial",)
    class Partial(_message.Message):
        __slots__ = ("rejected", "message")
        REJECTED_FIELD_NUMBER: _ClassVar[int]
        MESSAGE_FIELD_NUMBER: _ClassVar[int]
        rejected: int
        message: str
        def __init__(self, rejected: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...
    PARTIAL_FIELD_NUMBER: _ClassVar[int]
    partial: OtlpReply.Partial
    def __init__(self, partial: _Optional[_Union[OtlpReply.Partial, _Mapping]] = ...) -> None: ...

class OtlpError(_message.Message):
    __slots__ = ("code", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...
