"""The alert rules, in a real Prometheus that scrapes a real worker."""

import json
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.broker import free_port
from tests.support.deployment import Api, until

RULES = Path(__file__).parents[2] / "docker" / "monitoring" / "alerts.yml"

pytestmark = pytest.mark.skipif(not shutil.which("prometheus"), reason="needs Prometheus")


@contextmanager
def prometheus(directory, target):
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "belfry", "static_configs": [{"targets": [target]}]}],
    }
    (directory / "prometheus.yml").write_text(json.dumps(config))
    api = Api(free_port(), key=None)
    # A distribution's build has its own defaults for the paths.
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command.append(f"--web.listen-address=127.0.0.1:{api.port}")
    with subprocess.Popen(command, cwd=directory) as process:
        try:
            yield api
        finally:
            process.kill()


def query(api, expression):
    with suppress(OSError):
        if (reply := api.ask("GET", f"/api/v1/query?query={expression}")).status == 200:
            return reply.body["data"]["result"]
    return []


def test_a_dead_letter_a_fault_and_a_lost_worker_each_raise_an_alert(deploy, tmp_path):
    site = deploy()
    worker = site.worker()
    with prometheus(tmp_path, f"127.0.0.1:{worker.api.port}") as api:

        def alerts():
            raised = api.get("/api/v1/alerts")["data"]["alerts"]
            return {each["labels"]["alertname"]: each["state"] for each in raised}

        until(lambda: query(api, "belfry_dead_letters_end_offset"))
        until(lambda: not alerts(), why=alerts)
        site.produce("engagement-events", [b"not JSON"])
        until(lambda: alerts() == {"BelfryDeadLetters": "firing"}, why=alerts)

        site.worker(delivery={"inbox_rows": 1})
        until(lambda: "BelfryFault" in alerts(), why=alerts)

        worker.kill()
        until(lambda: alerts().keys() >= {"BelfryDown", "BelfryWorkerNotServing"}, why=alerts)
        groups = api.get("/api/v1/rules")["data"]["groups"]
        assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}
