import msgspec
from msgspec.structs import replace

from skyeval.model import Evaluator, Example
from tests.support.samples import FAITHFULNESS


def test_an_evaluators_version_depends_on_its_meaning_alone():
    assert FAITHFULNESS.version == "b07a685dbaed"  # stored records name it, so it may never change
    assert replace(FAITHFULNESS, scale=(0, 1), judge="".join(["de", "fault"])).version == FAITHFULNESS.version
    graded = replace(FAITHFULNESS, scale=(1, 5), examples=(Example("q", "a", 4),))
    assert graded.version != FAITHFULNESS.version
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(graded), type=Evaluator).version == graded.version
