"""The chart is installed on a real API server, and what it gives each pod is loaded as skyeval would."""

import base64
import os
import subprocess
import tomllib
import uuid
from pathlib import Path
from unittest.mock import patch

import pytest
import yaml

from skyeval.settings.environment import load_settings, variable
from skyeval.settings.file import load_config
from tests.support.kubernetes import api_server

ROOT = Path(__file__).parents[2]
CHART = ROOT / "config/deploy/helm"
LEAST = {"image": {"repository": "registry.example/skyeval"}}
DATABASE_URL = "postgresql://skyeval:p%40ss@db/skyeval"
SHARED = LEAST | {"store": "postgresql", "secrets": {variable("database_url"): DATABASE_URL}}


class Release:
    """In a namespace of its own, which admits only pods of the restricted security standard."""

    def __init__(self, client, kubeconfig, folder):
        self.client, self.folder, self.namespace = client, folder, f"test-{uuid.uuid4().hex[:8]}"
        self._options = [f"--kubeconfig={kubeconfig}", f"--namespace={self.namespace}"]
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        client.post("/api/v1/namespaces", json={"metadata": {"name": self.namespace, "labels": labels}})

    def helm(self, *arguments):
        return subprocess.run(["helm", *arguments, *self._options], capture_output=True, text=True)

    def install(self, values, *options):
        (path := self.folder / "values.yaml").write_text(yaml.safe_dump(values))
        return self.helm("upgrade", "--install", "skyeval", CHART, "--values", path, *options)

    def installed(self, values, *options):
        done = self.install(values, *options)
        assert (done.returncode, done.stderr) == (0, "")

    def listed(self, kind, group="api/v1"):
        items = self.client.get(f"/{group}/namespaces/{self.namespace}/{kind}").json()["items"]
        return {item["metadata"]["name"]: item for item in items}

    @property
    def deployments(self):
        return {name: one["spec"] for name, one in self.listed("deployments", "apis/apps/v1").items()}

    def pod(self, deployment):
        """As admitted, with its priority resolved."""
        template = self.deployments[deployment]["template"]
        template["metadata"]["name"] = "pod"
        reply = self.client.post(f"/api/v1/namespaces/{self.namespace}/pods?dryRun=All", json=template)
        assert reply.is_success, reply.text
        return reply.json()["spec"]

    def secret(self, name):
        return {k: base64.b64decode(v).decode() for k, v in self.listed("secrets")[name]["data"].items()}

    def load(self, deployment):
        """Its settings and configuration, with its volumes laid out under a folder."""
        pod = self.pod(deployment)
        (container,) = pod["containers"]
        env = {}
        for source in container.get("envFrom", ()):
            env |= self.secret(source["secretRef"]["name"])
        for one in container["env"]:
            source = one.get("valueFrom", {}).get("secretKeyRef")
            env[one["name"]] = self.secret(source["name"])[source["key"]] if source else one["value"]
        for volume in pod["volumes"]:
            (mount,) = (
                one["mountPath"] for one in container["volumeMounts"] if one["name"] == volume["name"]
            )
            (folder := self.folder / mount[1:]).mkdir(parents=True, exist_ok=True)
            files = self.secret(volume["secret"]["secretName"]) if "secret" in volume else {}
            files |= (
                self.listed("configmaps")[volume["configMap"]["name"]]["data"]
                if "configMap" in volume
                else {}
            )
            for name, text in files.items():
                (folder / name).write_text(text)
        env = {
            name: f"{self.folder}{value}" if value.startswith("/") else value for name, value in env.items()
        }
        with patch.dict(os.environ, env, clear=True):
            settings = load_settings()
            assert {name for name in env if name.startswith("SW_")} == set(
                map(variable, settings.model_fields_set)
            )
            return settings, load_config(settings.config)


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kubernetes")) as running:
        yield running


@pytest.fixture
def release(kubernetes, tmp_path):
    return Release(*kubernetes, tmp_path)


def test_the_chart_has_the_version_of_the_package():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_one_pod_on_a_volume_that_outlives_the_move_to_postgresql(release):
    release.installed(LEAST)
    server = release.deployments["skyeval-server"]
    assert (server["replicas"], server["strategy"]) == (1, {"type": "Recreate"})
    settings, _ = release.load("skyeval-server")
    assert (settings.role, settings.database_url) == ("all", "sqlite:////data/skyeval.db")
    assert release.pod("skyeval-server")["volumes"][0]["persistentVolumeClaim"] == {"claimName": "skyeval"}

    release.installed(SHARED, "--set=server.replicas=0")
    assert release.deployments["skyeval-server"]["replicas"] == 0
    release.installed(SHARED)
    assert release.deployments["skyeval-server"]["replicas"] == 2
    assert release.load("skyeval-server")[0].database_url == DATABASE_URL
    assert release.helm("uninstall", "skyeval").returncode == 0
    assert not release.deployments
    assert "deletionTimestamp" not in release.listed("persistentvolumeclaims")["skyeval"]["metadata"]


def test_roles_scale_apart_with_everything_switched_on(release):
    secrets = {
        "keys": SHARED["secrets"] | {"AI_EVALUATION_API_KEY": "key", variable("api_token"): "token"},
        "certificates": dict.fromkeys(["tls.crt", "tls.key", "ca.crt"], "PEM"),
    }
    for name, data in secrets.items():
        secret = {"metadata": {"name": name}, "stringData": data}
        release.client.post(f"/api/v1/namespaces/{release.namespace}/secrets", json=secret)
    values = LEAST | {
        "store": "postgresql",
        "existingSecret": "keys",
        "judge": {"endpoint": "https://judge.example/v1", "model": "judge-a"},
        "settings": {
            "OAP_ADDRESS": ["oap-0:11800", "oap-1:11800"],
            "DAILY_TOKENS": 50_000_000,
            "RETENTION_DAYS": 0.5,
            "SAMPLE_RATE": 0,
            "RELAY": False,
        },
        "files": {"checks.py": "def short(output):\n    return len(output) < 100\n"},
        "tls": {"secretName": "certificates", "clientCertificates": True},
        "workers": {"enabled": True},
        "autoscaling": {"enabled": True, "backlogPerReplica": 1_000_000},
        "extraEnv": [{"name": "SW_AUTHENTICATION", "value": "agents"}],
        "extraVolumes": [{"name": "more", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "more", "mountPath": "/more"}],
        "podAnnotations": {"team": "quality"},
    }
    release.installed(
        values, f"--set-file=config={ROOT}/config/ai-evaluation.yml", "--set=image.pullSecrets={pull}"
    )

    for name, role, priority in (("skyeval-server", "ingest", 1000), ("skyeval-workers", "judge", -10)):
        settings, config = release.load(name)
        assert (settings.role, settings.database_url) == (role, DATABASE_URL)
        assert settings.oap_address == ("oap-0:11800", "oap-1:11800")
        assert (settings.daily_tokens, settings.retention_days) == (50_000_000, 0.5)
        assert (settings.sample_rate, settings.relaying) == (0, False)
        assert (settings.config.parent / "checks.py").read_text() == values["files"]["checks.py"]
        assert config.all_judges["default"].model == "judge-a"
        assert (release.pod(name)["priority"], release.pod(name)["preemptionPolicy"]) == (priority, "Never")
        budget = release.listed("poddisruptionbudgets", "apis/policy/v1")[name]["spec"]
        assert budget["selector"] == release.deployments[name]["selector"]

    served = release.listed("services")["skyeval"]["spec"]["selector"]
    assert [
        name for name, one in release.deployments.items() if one["selector"]["matchLabels"] == served
    ] == ["skyeval-server"]
    (scaler,) = release.listed("horizontalpodautoscalers", "apis/autoscaling/v2").values()
    assert scaler["spec"]["scaleTargetRef"]["name"] == "skyeval-workers"
    assert scaler["spec"]["metrics"][0]["external"]["target"]["averageValue"] == "1M"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "Set image.repository"),
        (LEAST | {"server": {"replicas": 2}}, "need store=postgresql"),
        (LEAST | {"workers": {"enabled": True}}, "need store=postgresql"),
        (SHARED | {"store": "sqlite"}, "need store=postgresql"),
        (LEAST | {"store": "postgresql"}, "needs SW_AI_EVALUATION_DATABASE_URL"),
        (LEAST | {"settings": {"API_TOKEN": "token"}}, "is secret"),
        (LEAST | {"settings": {"SW_AI_EVALUATION_RELAY": False}}, "without SW_AI_EVALUATION_"),
        (LEAST | {"settings": {"ROLE": "judge"}}, "set by the chart"),
        (LEAST | {"replicaCount": 3}, "replicaCount"),
    ],
)
def test_values_that_would_not_run_as_meant_are_refused(release, values, message):
    refused = release.install(values)
    assert refused.returncode == 1
    assert message in refused.stderr
