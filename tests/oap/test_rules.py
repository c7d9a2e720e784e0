import json
import re

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from skyeval.cli.main import main
from skyeval.model import UserError
from skyeval.oap import rules


def oap_config(version, output, *more):
    return CliRunner().invoke(main, ["oap-config", "--oap-version", version, "--output", str(output), *more])


def stored_names(version):
    files = map(yaml.safe_load, rules.meter_rules(version).values())
    return {f"{file['metricPrefix']}_{rule['name']}" for file in files for rule in file["metricsRules"]}


@pytest.mark.parametrize(
    ("text", "version"),
    [
        ("11", (11, 0)),
        ("10.4", (10, 4)),
        (" v10.10.2\n", (10, 10)),
        ("11.1.x", (11, 1)),
        ("11.1.0-SNAPSHOT-5839d2a (20260822)", (11, 1)),
    ],
)
def test_versions(text, version):
    assert rules.parse_version(text) == version


@settings(derandomize=True, max_examples=200, database=None)
@given(st.text("0123456789.vx- \n", max_size=8) | st.text(max_size=8))
def test_any_text_is_a_supported_version_or_a_clear_error(text):
    try:
        assert rules.parse_version(text) >= rules.OLDEST
    except UserError as error:
        assert "OAP" in str(error)


@pytest.mark.parametrize(
    ("version", "names", "layer", "alarms"),
    [
        ("9.0.0", "caller model", "GENERAL", False),
        ("9.7.0", "caller health model", "GENERAL", False),
        ("10.3.0", "caller health model", "GENERAL", True),
        ("10.4.0", "caller health model", "VIRTUAL_GENAI", True),
        ("11.0.0", "caller health model", "VIRTUAL_GENAI", True),
        ("11.1.0", "caller health", None, True),
        ("12", "caller health", None, True),
    ],
)
def test_each_version_gets_its_files(tmp_path, version, names, layer, alarms):
    result = oap_config(version, tmp_path / "new" / "config")
    assert result.exit_code == 0, result.output
    folder = tmp_path / "new" / "config" / "meter-analyzer-config"
    written = sorted(path.stem for path in folder.iterdir())
    assert written == [f"skyeval-{name}" for name in names.split()]
    active = re.search(r"SW_METER_ANALYZER_ACTIVE_FILES=(\S+)", result.output)[1].split(",")
    assert sorted(name for name in active if name.startswith("skyeval")) == written
    assert "datasource" in active
    assert ("gen-ai-model" in active) == (layer is None)
    if layer:
        assert f"Layer.{layer})" in (folder / "skyeval-model.yaml").read_text()
    assert (folder.parent / "skyeval-alarms.yml").exists() == alarms


def test_the_oap_s_own_files_are_left_alone(tmp_path):
    (tmp_path / "alarm-settings.yml").write_text("mine")
    printed = json.loads(oap_config("10.1", tmp_path, "--json").output)
    assert (tmp_path / "alarm-settings.yml").read_text() == "mine"
    assert len(printed["files"]) == 4
    assert "java-agent,skyeval-model" in printed["environment"]["SW_METER_ANALYZER_ACTIVE_FILES"]


@pytest.mark.parametrize(
    ("version", "message"), [("latest", "not an OAP version"), ("8.9.1", "9.0 or later")]
)
def test_a_bad_version_writes_nothing(tmp_path, version, message):
    result = oap_config(version, tmp_path)
    assert (result.exit_code, list(tmp_path.iterdir())) == (1, [])
    assert message in result.output


def test_a_folder_that_cannot_be_written(tmp_path):
    (tmp_path / "meter-analyzer-config").touch()
    assert "cannot write" in oap_config("10.4", tmp_path).output


def test_alarms_name_only_metrics_that_exist():
    """One that does not would stop the OAP's boot."""
    alarms = yaml.safe_load(rules.alarm_rules((11, 1)))["rules"]
    used = {
        name for rule in alarms.values() for name in re.findall(r"(?:meter|gen_ai)_\w+", rule["expression"])
    }
    assert used - stored_names((11, 1)) == {"gen_ai_model_evaluation_score_ppm"}  # which 11.1 has itself
    assert used <= stored_names((10, 0))
