"""Our protocol definitions are current, and agree on the wire with the real agent's."""

import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf.descriptor import FieldDescriptor as Field
from skywalking.protocol.event import Event_pb2
from skywalking.protocol.language_agent import Meter_pb2, Tracing_pb2
from skywalking.protocol.logging import Logging_pb2

from skyeval.protocol import event_pb2, log_pb2, meter_pb2, segment_pb2
from skyeval.reporters import oap_client

ROOT = Path(__file__).parents[2]

# Pairs of our type and theirs that are the same on the wire.
ALIKE = {
    (Field.TYPE_BYTES, Field.TYPE_STRING),
    (Field.TYPE_BYTES, Field.TYPE_MESSAGE),
    (Field.TYPE_INT32, Field.TYPE_ENUM),
    (Field.TYPE_BOOL, Field.TYPE_ENUM),
}


def test_the_generated_files_match_the_protos(tmp_path):
    protos = sorted(str(path.relative_to(ROOT)) for path in (ROOT / "protos").rglob("*.proto"))
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-Iprotos"]
    subprocess.run(
        [*protoc, f"--python_out={tmp_path}", f"--pyi_out={tmp_path}", *protos], cwd=ROOT, check=True
    )

    def generated(folder):
        paths = [*folder.glob("skyeval/**/*_pb2.py"), *folder.glob("skyeval/**/*_pb2.pyi")]
        # Only the descriptor and the fields count: the rest changes with the compiler's version.
        return {
            path.relative_to(folder): [
                line.strip().split(":")[0] if path.suffix == ".pyi" else line
                for line in path.read_text().splitlines()
                if "AddSerializedFile" in line or "_FIELD_NUMBER" in line
            ]
            for path in paths
        }

    assert generated(ROOT) == generated(tmp_path), "run make protos"


def assert_agrees(ours, theirs):
    for field in ours.fields:
        other = theirs.fields_by_number[field.number]
        assert field.type == other.type or (field.type, other.type) in ALIKE, (field.full_name, other.name)
        assert field.is_repeated == other.is_repeated, field.full_name
        if field.message_type:
            assert_agrees(field.message_type, other.message_type)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (meter_pb2.MeterInput, Meter_pb2.MeterDataCollection),
        (log_pb2.Log, Logging_pb2.LogData),
        (event_pb2.AttachedEvent, Tracing_pb2.SpanAttachedEvent),
        (event_pb2.ServiceEvent, Event_pb2.Event),
        (segment_pb2.Segments, Tracing_pb2.SegmentCollection),
        (segment_pb2.Segment, Tracing_pb2.SegmentObject),
        (segment_pb2.SegmentSpan, Tracing_pb2.SpanObject),
    ],
)
def test_our_fields_agree_with_the_agent_s(ours, theirs):
    assert_agrees(ours.DESCRIPTOR, theirs.DESCRIPTOR)


@pytest.mark.parametrize(
    ("path", "takes"),
    [
        (oap_client.METERS, Meter_pb2.MeterDataCollection),
        (oap_client.LOGS, Logging_pb2.LogData),
        (oap_client.SPAN_EVENTS, Tracing_pb2.SpanAttachedEvent),
        (oap_client.SERVICE_EVENTS, Event_pb2.Event),
        (oap_client.SEGMENTS, Tracing_pb2.SegmentObject),
    ],
)
def test_our_methods_are_the_agent_s(path, takes):
    method = takes.DESCRIPTOR.file.pool.FindMethodByName(path[1:].replace("/", "."))
    assert (method.input_type, method.client_streaming) == (takes.DESCRIPTOR, True)
