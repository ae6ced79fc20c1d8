"""The deployment files agree with the product. No container is run."""

import re
import tomllib
from pathlib import Path

import pytest
import yaml

from agents.runtime.kafka.security import client_options
from app.http.api import all_routes
from app.providers import open_providers
from app.settings import load_settings
from app.urls import own_url

ROOT = Path(__file__).parents[2]
DOCKERFILE, COMPOSE_FILE, MANIFESTS, PAGE = (
    (ROOT / name).read_text()
    for name in (
        "docker/Dockerfile",
        "docker/compose.yaml",
        "docker/kubernetes.yaml",
        "docs/deploying.md",
    )
)
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
IMAGE_ENV = dict(re.findall(r"(BELFRY_\w+)=(\S+)", DOCKERFILE))
SERVICES = yaml.safe_load(COMPOSE_FILE)["services"]
WORKERS = {name: service for name, service in SERVICES.items() if "build" in service}
OBJECTS = {each["kind"]: each for each in yaml.safe_load_all(MANIFESTS)}
POD = OBJECTS["StatefulSet"]["spec"]["template"]["spec"]
(CONTAINER,) = POD["containers"]
HANDOVER_S = 30


def needed_grace_s(settings):
    return max(each.timeout for each in settings.providers.values()) / 1000 + HANDOVER_S


@pytest.fixture
def pod_settings(tmp_path):
    """As the container would load them, with the Secret that the docs create."""
    fields = {"metadata.name": "belfry-0", "status.podIP": "192.0.2.7"}
    env = IMAGE_ENV | dict.fromkeys(re.findall(r"--from-literal=(\w+)", PAGE), "a-secret")
    for each in CONTAINER["env"]:
        value = each.get("value") or fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
        env[each["name"]] = re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], value)
    config = Path(env["BELFRY_CONFIG"])
    assert str(config.parent) in [mount["mountPath"] for mount in CONTAINER["volumeMounts"]]
    (tmp_path / config.name).write_text(OBJECTS["ConfigMap"]["data"][config.name])
    return load_settings(tmp_path / config.name, env)


def test_the_image_is_built_from_every_package():
    included = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    packages = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert {*packages, PROJECT["project"]["readme"], "constraints.txt"} <= set(included)
    assert CONTAINER["image"] == f"belfry:{PROJECT['project']['version']}"


@pytest.mark.parametrize("name", ["worker-1", "worker-2", "worker-3"])
async def test_each_compose_worker_has_its_own_name_and_disk(name):
    service = WORKERS[name]
    settings = load_settings(None, IMAGE_ENV | service["environment"])
    assert (settings.kafka.instance_id, own_url(settings.http)) == (name, f"http://{name}:8080")
    assert service["volumes"] == [f"{name}:{settings.data_dir}"]
    assert int(service["stop_grace_period"].removesuffix("s")) >= needed_grace_s(settings)
    assert (
        settings.kafka.bootstrap in SERVICES["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    )
    async with open_providers(settings) as providers:
        assert providers["mailpit"].channel == "email"


def test_compose_publishes_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service["ports"]]
    assert len(ports) == 5 and all(port.startswith("127.0.0.1:") for port in ports)


def test_a_pod_keeps_its_name_and_disk_and_logs_in_over_tls(pod_settings):
    assert pod_settings.kafka.instance_id == "belfry-0"
    assert own_url(pod_settings.http) == "http://192.0.2.7:8080"
    assert client_options(pod_settings.kafka)["security_protocol"] == "SASL_SSL"
    (claim,) = OBJECTS["StatefulSet"]["spec"]["volumeClaimTemplates"]
    mount = {"name": claim["metadata"]["name"], "mountPath": pod_settings.data_dir}
    assert mount in CONTAINER["volumeMounts"]
    assert f"USER {POD['securityContext']['runAsUser']}:" in DOCKERFILE


def test_a_pod_has_time_to_finish_its_calls(pod_settings):
    pause_s = CONTAINER["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert POD["terminationGracePeriodSeconds"] >= pause_s + needed_grace_s(pod_settings)


def test_a_rollout_waits_for_each_workers_standbys():
    spec = OBJECTS["StatefulSet"]["spec"]
    assert spec["podManagementPolicy"] == "OrderedReady" and spec["minReadySeconds"] > 0


def test_the_probes_ask_for_routes_that_exist(pod_settings):
    probed = {CONTAINER[name]["httpGet"]["path"] for name in CONTAINER if name.endswith("Probe")}
    assert len(probed) == 2
    assert probed <= {route.path for route in all_routes(pod_settings, local=False)}
    assert CONTAINER["ports"] == [{"name": "http", "containerPort": pod_settings.http.port}]
