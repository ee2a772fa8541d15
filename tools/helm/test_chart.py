"""What can be checked of the Helm chart and the KEDA example without Kubernetes."""

import json
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import pytest
import yaml
from cloudcoil.models.keda.v1alpha1 import ScaledObject
from cloudcoil.models.prometheus_operator.v1 import PrometheusRule, ServiceMonitor
from kubernetes_validate import ValidationError, validate
from stack import ROOT, Service, Stack, eventually, output

CHART = ROOT / "docker/helm/rsc-coordinator"
EXAMPLE = {it["kind"]: it for it in yaml.safe_load_all((ROOT / "docker/helm/keda-example.yaml").read_text())}
CUSTOM = {model.__name__: model for model in [ScaledObject, PrometheusRule, ServiceMonitor]}
OLDEST, NEWEST = "1.28", "1.37"
GROUP_ID = 10001
# The pods' certificate serves for it too.
REDIS = "redis.rsc.streams.svc"
Resource = dict[str, Any]

EVERYTHING = {
    "replicas": 5,
    "join": True,
    "image": {"repository": "registry.example:5000/ops/rsc", "tag": "1.2", "pullSecrets": ["pull"]},
    "storage": {"className": "fast"},
    "antiAffinity": "preferred",
    "nodeSelector": {"pool": "infra"},
    "tolerations": [{"key": "infra", "operator": "Exists"}],
    "priorityClassName": "high",
    "podAnnotations": {"note": "a: b"},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "prometheusRule": {"enabled": True, "labels": {"release": "prometheus"}},
}
PLAINTEXT = {"replicas": 1, "tls": {"enabled": False}, "serviceMonitor": {"enabled": True}}
SETTINGS = {
    "change-rate": 1_000_000,
    "cluster-secret-also-file": "/etc/rsc/secrets/cluster-secret",
    "log": "info,rsc_coordinator=debug",
    "log-format": "text",
    "max-connections": 1000,
    "max-connections-per-address": 100,
    "raft-heartbeat": "150ms",
    "redis-ca": "/etc/rsc/secrets/ca.crt",
    "redis-password-file": "/etc/rsc/secrets/admin-password",
    "request-memory": 16,
    "reset-admin-password": True,
    "snapshot-every": 2_000_000,
    "token-life": "12h",
}


@cache
def helm_program() -> str:
    return output(ROOT / "tools/setup/helm").strip()


def helm(*arguments: str | Path, values: dict[str, Any]) -> str:
    settings = [f"--set-json={name}={json.dumps(value)}" for name, value in values.items()]
    # No kubeconfig, so that it has no cluster to call.
    return output(
        helm_program(), *arguments, *settings, env={"KUBECONFIG": os.devnull, "HOME": "/nonexistent"}
    )


def render(values: dict[str, Any], release: str = "rsc") -> dict[str, Resource]:
    text = helm("template", release, CHART, "--namespace=streams", f"--kube-version={OLDEST}", values=values)
    return {it["kind"]: it for it in yaml.safe_load_all(text) if it}


def check(resource: Resource, version: str = OLDEST) -> None:
    if model := CUSTOM.get(resource["kind"]):
        # A model drops the fields that it does not know.
        known = model.model_validate(resource).model_dump(mode="json", by_alias=True, exclude_unset=True)
        assert known == resource
    else:
        validate(resource, version, strict=True)


def container(workload: Resource) -> dict[str, Any]:
    [only] = workload["spec"]["template"]["spec"]["containers"]
    return only


@pytest.mark.parametrize(
    ("values", "version", "optional"),
    [
        ({}, NEWEST, set()),
        (EVERYTHING, OLDEST, {"ServiceMonitor", "PrometheusRule"}),
        (PLAINTEXT, OLDEST, {"ServiceMonitor"}),
    ],
)
def test_the_chart_lints_and_is_valid(values: dict[str, Any], version: str, optional: set[str]) -> None:
    helm("lint", "--strict", CHART, values=values)
    resources = render(values)
    assert set(resources) == {"Service", "PodDisruptionBudget", "StatefulSet", *optional}
    for resource in resources.values():
        check(resource, version)
    pods = resources["StatefulSet"]["spec"]["template"]["metadata"]["labels"]
    service = resources["Service"]
    assert (
        service["spec"]["selector"]
        == resources["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"]
        == pods
    )
    [port] = service["spec"]["ports"]
    assert [port["targetPort"]] == [it["name"] for it in container(resources["StatefulSet"])["ports"]]
    if monitor := resources.get("ServiceMonitor"):
        assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
        assert monitor["spec"]["endpoints"][0]["port"] == port["name"]
    if rule := resources.get("PrometheusRule"):
        assert rule["spec"] == yaml.safe_load((ROOT / "docker/monitoring/alerts.yaml").read_text())


def test_the_example_is_valid_and_a_misspelt_field_is_not() -> None:
    for resource, failure in [
        (EXAMPLE["Deployment"], ValidationError),
        (EXAMPLE["ScaledObject"], AssertionError),
    ]:
        check(resource)
        with pytest.raises(failure):
            check({**resource, "spec": {**resource["spec"], "replica": 1}})


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replicas": 4}, "/replicas"),
        ({"replica": 3}, "'replica'"),
        ({"join": "yes"}, "/join"),
        ({"secretName": ""}, "/secretName"),
        ({"image": {"repository": "rsc:1.2"}}, "/image/repository"),
        ({"storage": {"size": "2GB"}}, "/storage/size"),
        ({"resources": {"limits": {"memory": "lots"}}}, "/resources/limits/memory"),
        ({"settings": {"admin-password": "secret"}}, "'admin-password'"),
        ({"settings": {"raft-heartbeat": "1s"}}, "/settings/raft-heartbeat"),
        ({"serviceMonitor": {"interval": "60s"}}, "/serviceMonitor/interval"),
    ],
)
def test_a_bad_value_is_refused_by_name(values: dict[str, Any], named: str) -> None:
    with pytest.raises(RuntimeError, match=re.escape(named)):
        render(values)


def test_a_release_whose_name_would_not_fit_a_host_name_is_refused() -> None:
    with pytest.raises(RuntimeError, match="part of each node's host name"):
        render({}, "rsc.prod")


def test_what_kubernetes_cannot_change_is_as_in_the_manifest_of_0_1_0() -> None:
    stateful_set = render({})["StatefulSet"]
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}}
    released = {
        "serviceName": "rsc",
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": {"app.kubernetes.io/name": "rsc-coordinator"}},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
    }
    assert stateful_set["metadata"]["name"] == "rsc"
    assert {field: stateful_set["spec"][field] for field in released} == released


def test_the_example_gets_one_figure_from_any_nodes_and_through_an_election(tmp_path: Path) -> None:
    [relabeling] = render(EVERYTHING)["ServiceMonitor"]["spec"]["endpoints"][0]["relabelings"]
    [trigger] = EXAMPLE["ScaledObject"]["spec"]["triggers"]

    def series(node: int, group: str, values: str) -> dict[str, str]:
        labels = f'job="{relabeling["replacement"]}", instance="{node}", stream="orders", group="{group}"'
        return {"series": f"redis_stream_coord_group_useful_members{{{labels}}}", "values": values}

    def expect(at: str, *values: int) -> dict[str, Any]:
        samples = [{"labels": "{}", "value": value} for value in values]
        return {"expr": trigger["metadata"]["query"], "eval_time": at, "exp_samples": samples}

    case = {
        "interval": "15s",
        "input_series": [
            series(1, "billing", "4 4 stale"),
            series(2, "billing", "4 4 stale _ 6 stale"),
            series(2, "audit", "9 9 9 9 9"),
        ],
        "promql_expr_test": [expect("15s", 4), expect("45s", 4), expect("60s", 6), expect("3m")],
    }
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"tests": [case]}))
    output("promtool", "test", "rules", tmp_path / "test.yaml")


def make_secrets(directory: Path, redis_url: str) -> None:
    """The two secrets of the guide, each as a directory."""

    def certify(name: str, *options: str) -> None:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
        files = ["-keyout", directory / f"{name}.key", "-out", directory / f"{name}.crt"]
        output("openssl", "req", "-x509", *key, "-subj", f"/CN={name}", *files, *options)

    certify("ca")
    signer = ["-CA", f"{directory}/ca.crt", "-CAkey", f"{directory}/ca.key"]
    names = ["-addext", "subjectAltName=DNS:*.rsc.streams.svc", "-addext", "basicConstraints=CA:FALSE"]
    certify("tls", *signer, *names)
    tls = {name: (directory / name).read_text() for name in ["tls.crt", "tls.key", "ca.crt"]}
    own = {"cluster-secret": "c" * 64, "admin-password": "p" * 32, "redis": redis_url}
    for name, files in {"rsc-tls": tls, "rsc": {**own, "ca.crt": tls["ca.crt"]}}.items():
        (directory / name).mkdir(0o755)
        for key, text in files.items():
            (directory / name / key).write_text(text)
            os.chown(directory / name / key, 0, GROUP_ID)


def moved(text: str) -> str:
    """A service sees this machine's /etc, where nothing can be mounted."""
    return re.sub("^/etc/", "/mounted/", text)


def as_services(stateful_set: Resource, directory: Path) -> dict[str, Service]:
    """Does the kubelet's work: gives each pod its host name, variables and volumes."""
    spec = stateful_set["spec"]
    pod, own = spec["template"]["spec"], container(stateful_set)
    assert pod["securityContext"]["fsGroup"] == pod["securityContext"]["runAsGroup"] == GROUP_ID
    secrets = {volume["name"]: volume["secret"]["secretName"] for volume in pod["volumes"]}
    for volume in pod["volumes"]:
        for file in (directory / secrets[volume["name"]]).iterdir():
            file.chmod(volume["secret"]["defaultMode"])

    def value(variable: dict[str, Any], ordinal: int) -> str:
        match variable:
            case {"value": str(text)}:
                return moved(text)
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                return (directory / name / key).read_text()
            case {
                "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['apps.kubernetes.io/pod-index']"}}
            }:
                return str(ordinal)
        raise AssertionError(f"no stand-in for {variable}")

    services, first = {}, spec["ordinals"]["start"]
    for ordinal in range(first, first + spec["replicas"]):
        claims = {
            it["metadata"]["name"]: f"{it['metadata']['name']}-{ordinal}"
            for it in spec["volumeClaimTemplates"]
        }
        for claim in claims.values():
            (directory / claim / "lost+found").mkdir(0o700, parents=True)
            os.chown(directory / claim, 0, GROUP_ID)
            (directory / claim).chmod(0o2775)
        services[f"{stateful_set['metadata']['name']}-{ordinal}.{spec['serviceName']}.streams.svc"] = {
            "image": own["image"],
            "entrypoint": own.get("command"),
            "command": own.get("args"),
            "user": str(pod["securityContext"]["runAsUser"]),
            "read_only": own["securityContext"]["readOnlyRootFilesystem"],
            "environment": {it["name"]: value(it, ordinal) for it in own["env"]},
            "volumes": [
                {
                    "type": "bind",
                    "source": {**claims, **secrets}[mount["name"]],
                    "target": moved(mount["mountPath"]),
                    "read_only": mount.get("readOnly"),
                }
                for mount in own["volumeMounts"]
            ],
        }
    return services


@pytest.fixture
def stack(tmp_path: Path) -> Iterator[Stack]:
    if os.geteuid() != 0:
        assert "CI" not in os.environ, "in CI this test must run, and it needs root"
        pytest.skip("namespaces need root")
    stack = Stack({}, tmp_path)
    yield stack
    stack.down()
    print(stack.logs())


@pytest.mark.parametrize(
    "values", [{}, {**PLAINTEXT, "settings": SETTINGS}], ids=["defaults", "every-setting"]
)
def test_the_pods_as_processes_form_a_cluster_and_pass_their_probes(
    stack: Stack, values: dict[str, Any]
) -> None:
    schema = json.loads((CHART / "values.schema.json").read_text())
    assert set(SETTINGS) == set(schema["properties"]["settings"]["properties"])
    stateful_set = render(values)["StatefulSet"]
    redis: Service = {"image": "redis", "entrypoint": ["redis-server", "--protected-mode", "no"]}
    if "settings" in values:
        redis["entrypoint"] += ["--port", "0", "--tls-port", "6379", "--tls-auth-clients", "no"]
        redis["entrypoint"] += ["--tls-cert-file", "/tls/tls.crt", "--tls-key-file", "/tls/tls.key"]
        redis["entrypoint"] += ["--requirepass", "p" * 32]
        redis["volumes"] = [{"type": "bind", "source": "rsc-tls", "target": "/tls"}]
    make_secrets(stack.directory, f"{'rediss' if 'settings' in values else 'redis'}://{REDIS}:6379")
    pods, own = as_services(stateful_set, stack.directory), container(stateful_set)
    stack.services = {REDIS: redis, **pods}
    stack.up()

    ports = {it["name"]: it["containerPort"] for it in own["ports"]}
    curl = [
        "curl",
        "--silent",
        "--show-error",
        "--fail",
        "-m10",
        "--cacert",
        moved("/etc/rsc/secrets/ca.crt"),
    ]
    urls = []
    for host in pods:
        for probe in ["startupProbe", "livenessProbe", "readinessProbe"]:
            get = own[probe]["httpGet"]
            url = f"{get['scheme'].lower()}://{host}:{ports[get['port']]}"
            command = [host, *curl, url + get["path"]]
            eventually(f"{host} passes its {probe}", lambda command=command: stack.exec(*command) is not None)
        urls.append(url)
    signed = [host, *curl, "--user", f"admin:{'p' * 32}"]
    assert [
        node["url"] for node in json.loads(stack.exec(*signed, f"{url}/coord/v1/cluster"))["nodes"]
    ] == urls
    create = [*signed, "--json", '{"initialShardCount": 1}', f"{url}/coord/v1/streams/orders"]
    eventually("a stream is created in Redis", lambda: stack.exec(*create))
    if not values:
        variables = {it["name"]: it.get("value") for it in container(EXAMPLE["Deployment"])["env"]}
        assert variables["RSC_URL"] == ",".join(urls)
