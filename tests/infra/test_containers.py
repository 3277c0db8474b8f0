"""The container setups. With no engine here, their commands are run as plain processes."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml

from sqsjobs._util.durations import parse
from sqsjobs.cli.work import work
from sqsjobs.worker.config import Config
from sqsjobs.worker.poller import LONG_WAIT_S
from tests.infra.serving import serving
from tests.infra.templates import INFRA, Template, needs, run
from tests.support.site import ROOT, free_port

LAST_WORDS = 8  # seconds to hand jobs back, release the task and write the last heartbeat


def time_to_stop(command):
    """The longest that the worker with this command takes to exit after SIGTERM."""
    assert command[0] == "work"
    grace = work.make_context("work", command[1:]).params["grace"] or Config.grace
    return max(grace, LONG_WAIT_S) + LAST_WORDS


def in_the_docs(language):
    page = (ROOT / "docs/deploy.md").read_text()
    return re.search(f"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[1]


def as_in_the_image(site, environment):
    """Give the site a container's settings, and the example app in its working folder."""
    shutil.copy(ROOT / "examples/demo/shop.py", site.folder)
    site.set(**environment)


def test_the_image_runs_the_worker_unprivileged_and_under_no_shell():
    lines = (INFRA / "Dockerfile").read_text().replace("\\\n", "").splitlines()
    steps = [line.split(maxsplit=1) for line in lines if line[:1].isupper()]
    last = dict(steps)
    assert int(last["USER"]) > 0  # a number, which Kubernetes's runAsNonRoot can check
    assert json.loads(last["ENTRYPOINT"]) + json.loads(last["CMD"]) == [
        "tini", "--", "sqsjobs", "work",
    ]  # fmt: skip
    copies = [text.split()[:-1] for word, text in steps if word == "COPY" and "--from" not in text]
    let_in = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert sorted(path for paths in copies for path in paths) == sorted(let_in)
    assert all((ROOT / path).exists() for path in let_in)


def test_compose_provisions_and_runs_the_example(bare_site, moto_url, prefix):
    needs("docker-compose")
    no_engine = os.environ | {"DOCKER_HOST": f"unix://{bare_site.folder}/none"}
    config = "-f", ROOT / "localstack-compose.yml", "config", "--format", "json"
    services = json.loads(run("docker-compose", *config, env=no_engine))["services"]
    assert [port["host_ip"] for port in services["localstack"]["ports"]] == ["127.0.0.1"]
    provision, worker = services["provision"], services["worker"]
    assert (ROOT / worker["build"]["dockerfile"]).exists()
    assert worker["environment"] == provision["environment"]
    assert parse(worker["stop_grace_period"]) >= time_to_stop(worker["command"])

    as_in_the_image(bare_site, worker["environment"] | {"AWS_ENDPOINT_URL": moto_url})
    bare_site.run(*provision["command"])
    running = bare_site.start(*worker["command"])
    [hint] = re.findall(r"exec worker sqsjobs (.*)", (ROOT / "localstack-compose.yml").read_text())
    bare_site.run(*shlex.split(hint))
    bare_site.until(lambda: "Order 42 is on its way." in running.output, 60)


def test_the_fargate_task_works_is_healthy_and_stops_in_time(cloud, bare_site, prefix):
    given = {"Prefix": prefix, "App": "shop", "Processes": 1, "JobsStack": "jobs"}
    template = Template("fargate.yaml", f"{prefix}bucket", **given)
    [container] = template["Task"]["ContainerDefinitions"]
    assert container["StopTimeout"] >= time_to_stop(container["Command"])

    container = json.loads(json.dumps(container).replace("8080", str(free_port())))
    check = [sys.executable, *container["HealthCheck"]["Command"][2:]]
    asked = []

    def agent(method, path, headers, body):
        asked.append(json.loads(body)["ProtectionEnabled"])
        return 200, {}, {"protection": {}}

    def is_healthy():
        return subprocess.run(check, capture_output=True).returncode == 0

    with serving(agent) as url:
        environment = {each["Name"]: each["Value"] for each in container["Environment"]}
        as_in_the_image(bare_site, environment | {"ECS_AGENT_URI": url})
        assert not is_healthy()
        worker = bare_site.start(*container["Command"], "--brief-polls")
        bare_site.run("dispatch", "ProcessOrder", '{"order_id": 42}', "--queue=default.fifo")
        bare_site.until(lambda: "Order 42 is on its way." in worker.output, 60)
        assert is_healthy()
        assert worker.stop() == 0
    # A job with the default timeout ends within the template's grace, so it needs no protection.
    assert "--protect-task" in container["Command"] and asked == []


def test_the_kubernetes_example_leaves_time_to_stop_and_can_reach_its_probe():
    pod = yaml.safe_load(in_the_docs("yaml"))["spec"]["template"]["spec"]
    [container] = pod["containers"]
    assert pod["terminationGracePeriodSeconds"] >= time_to_stop(container["args"])
    flags = work.make_context("work", container["args"][1:]).params
    probe = container["livenessProbe"]["httpGet"]
    assert (flags["health_host"], flags["health_port"]) == ("0.0.0.0", probe["port"])


def test_the_systemd_example_leaves_time_to_stop(tmp_path):
    unit = in_the_docs("ini")
    settings = dict(re.findall(r"^(\w+)=(.*)", unit, re.MULTILINE))
    program, *command = shlex.split(settings["ExecStart"])
    assert int(settings["TimeoutStopSec"]) >= time_to_stop(command)
    assert settings["KillMode"] == "mixed"  # or SIGTERM would reach what the jobs have started
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not installed")
    (tmp_path / "jobs.service").write_text(unit.replace(program, sys.executable))
    done = subprocess.run(["systemd-analyze", "verify", "./jobs.service"], capture_output=True)
    assert done.returncode == 0 and b"jobs.service" not in done.stderr, done.stderr
