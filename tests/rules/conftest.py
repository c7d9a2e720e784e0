import textwrap

import pytest

from skyeval.settings.file import load_config


@pytest.fixture
def config_of(tmp_path):
    def load(text):
        path = tmp_path / "ai-evaluation.yml"
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        return load_config(path)

    return load
