"""The files that describe a cluster, as Ray itself reads them."""

import os
import re
import shlex
import subprocess

import botocore.session
import pytest
import typer
import yaml
from botocore.validate import validate_parameters
from ray.autoscaler._private.kuberay.autoscaling_config import (
    _derive_autoscaling_config_from_ray_cr,
)
from ray.autoscaler._private.util import prepare_config, validate_config

from lorakiln.cli.main import app
from lorakiln.pipelines.ray.cluster import _LABELS
from lorakiln.schemas.settings import resolve
from lorakiln.server.limits import SHUTDOWN_SECONDS
from tests.infra.files import (
    GPU_PRESET,
    ROOT,
    alerts,
    container,
    filled,
    manifest,
    server_objects,
    variables,
)


def on_aws():
    return prepare_config(yaml.safe_load(filled("ray_cluster.yaml")))


def on_kubernetes():
    cluster = manifest("raycluster")
    cluster["metadata"]["namespace"] = "default"
    return _derive_autoscaling_config_from_ray_cr(cluster)


@pytest.mark.parametrize("read", [on_aws, on_kubernetes])
def test_ray_accepts_the_cluster_and_the_heads_labels_describe_its_workers(read):
    validate_config(config := read())
    types = config["available_node_types"]
    head, (worker,) = types.pop(config["head_node_type"]), types.values()
    assert head["resources"]["CPU"] == worker["min_workers"] == 0
    assert config["max_workers"] == worker["max_workers"]
    shape = [worker["max_workers"], worker["resources"]["CPU"], worker["resources"]["GPU"]]
    assert [head["labels"][name] for name in _LABELS] == list(map(str, shape))


def test_ec2_accepts_the_nodes_and_only_workers_are_spot():
    model = botocore.session.get_session().get_service_model("ec2")
    markets = {}
    for name, node in on_aws()["available_node_types"].items():
        request = node["node_config"] | {"MinCount": 1, "MaxCount": 1}
        validate_parameters(request, model.operation_model("RunInstances").input_shape)
        markets[name] = request.get("InstanceMarketOptions", {}).get("MarketType")
        profile = request["IamInstanceProfile"]["Name"]
        assert f"InstanceProfileName: {profile}\n" in filled("infra/aws/roles.yaml")
    assert markets == {"head": None, "gpu_worker": "spot"}


def test_clusters_need_a_token_and_neither_expose_the_dashboard_nor_report():
    aws, spec = on_aws(), manifest("raycluster")["spec"]
    assert aws["auth_mode"] == spec["authOptions"]["mode"] == "token"
    start = aws["head_start_ray_commands"][-1].split()
    assert {"--dashboard-host=127.0.0.1", "--disable-usage-stats"} <= set(start)
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert spec["headGroupSpec"]["rayStartParams"]["disable-usage-stats"] == "true"
    assert aws["head_setup_commands"] == aws["worker_setup_commands"] == []


def test_one_run_gets_the_same_cluster_as_the_schedule_with_the_pinned_ray():
    spec = manifest("raycluster")["spec"]
    assert manifest("rayjob")["spec"]["rayClusterSpec"] == spec
    assert f"\nray=={spec['rayVersion']}\n" in filled("constraints.txt")


def test_the_manifests_commands_parse():
    commands = typer.main.get_command(app).commands
    _, _, name, *arguments = shlex.split(manifest("rayjob")["spec"]["entrypoint"])
    commands[name].make_context(name, arguments)
    for cronjob in ("cronjob", "events"):
        arguments = [*container(manifest(cronjob))["args"], "--address=http://head:8265"]
        commands["submit"].make_context("submit", arguments)
    for pod in map(container, (manifest("gc"), server_objects()["Deployment"])):
        commands[name := pod["command"][1]].make_context(name, pod["args"])


def test_every_bake_has_the_same_gate():
    words = [container(manifest(name))["args"] for name in ("cronjob", "events")]
    words.append(manifest("rayjob")["spec"]["entrypoint"].split())
    (gate,) = {word for each in words for word in each if word.startswith("--gate=")}
    assert all(gate in each for each in words)


def test_every_bake_has_the_current_gpu_preset():
    paths = [ROOT / "ray_cluster.yaml", *ROOT.glob("infra/**/*.*")]
    paths += [ROOT / "docs/cluster.md", ROOT / "docs/operating.md"]
    named = {
        path.name: set(re.findall(r'(?:--preset[= ]|preset=")([\w-]+)', path.read_text()))
        for path in paths
        if path.suffix != ".pyc"
    }
    baking = ["cronjob.yaml", "events.yaml", "rayjob.yaml", "README.md", "cluster.md"]
    baking += ["lorakiln_refresh.py", "lorakiln_assets.py"]
    assert all(named[name] for name in baking)
    assert set().union(*named.values()) == {GPU_PRESET}
    current, default = resolve(GPU_PRESET, None, None), resolve(None, None, None)
    assert (current.ask.reader, current.chunking) == (default.ask.reader, default.chunking)
    assert current.augment.passage_pairs


def containers(value):
    if isinstance(value, dict):
        yield from value.get("containers", [])
        value = list(value.values())
    for each in value if isinstance(value, list) else []:
        yield from containers(each)


def test_a_container_sees_a_gpu_only_if_it_asks_for_one():
    paths = [*ROOT.glob("infra/kuberay/*.yaml"), *ROOT.glob("infra/server/*.yaml")]
    found = list(containers([list(yaml.safe_load_all(filled(path))) for path in paths]))
    # KubeRay adds two of its own, from the head's image.
    found.append(manifest("raycluster")["spec"]["autoscalerOptions"])
    assert "submitterPodTemplate" in manifest("rayjob")["spec"]
    for each in found:
        asks = "nvidia.com/gpu" in each.get("resources", {}).get("limits", {})
        given = [v["value"] for v in each.get("env", []) if v["name"] == "NVIDIA_VISIBLE_DEVICES"]
        assert given == ([] if asks else ["void"]), each


def test_every_pod_that_loads_models_keeps_them_on_a_claim_and_may_have_a_token():
    ray, server = manifest("raycluster")["spec"], server_objects()
    claims = [manifest("models"), manifest("models"), server["PersistentVolumeClaim"]]
    groups = [ray["headGroupSpec"], *ray["workerGroupSpecs"], server["Deployment"]["spec"]]
    secrets = {"lorakiln-hub": {"token": "hf_x"}, "lorakiln-server": {"api-key": "k"}}
    for group, claim in zip(groups, claims, strict=True):
        given = variables(container(group), secrets)
        mounts = {each["mountPath"]: each["name"] for each in container(group)["volumeMounts"]}
        volumes = {each["name"]: each for each in group["template"]["spec"]["volumes"]}
        cache = volumes[mounts[given["HF_HOME"]]]["persistentVolumeClaim"]
        assert (cache["claimName"], given["HF_TOKEN"]) == (claim["metadata"]["name"], "hf_x")


def test_the_servers_objects_name_each_other_and_hold_no_key():
    objects = server_objects()
    template = objects["Deployment"]["spec"]["template"]
    pod, service = template["spec"], objects["Service"]
    monitor = yaml.safe_load(filled("infra/monitoring/servicemonitor.yaml"))["spec"]
    assert service["spec"]["selector"] == template["metadata"]["labels"]
    assert monitor["selector"]["matchLabels"] == service["metadata"]["labels"]
    assert f'job="{service["metadata"]["name"]}"' in alerts()["LorakilnDown"]["expr"]
    assert pod["serviceAccountName"] == objects["ServiceAccount"]["metadata"]["name"]
    assert f"ServiceAccount: {pod['serviceAccountName']}\n" in filled("infra/aws/accounts.yaml")
    key = monitor["endpoints"][0]["authorization"]["credentials"]
    assert key["name"] == objects["Secret"]["metadata"]["name"]
    assert {"name": "LORAKILN_API_KEY", "valueFrom": {"secretKeyRef": key}} in container(pod)["env"]
    assert not objects["Secret"].keys() & {"data", "stringData"}
    sleep = container(pod)["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pod["terminationGracePeriodSeconds"] > sleep + SHUTDOWN_SECONDS


def test_vllm_has_the_presets_base_and_only_the_servers_reach_it():
    vllm, server = server_objects(name="vllm"), server_objects()["Deployment"]
    pod, recipe = container(vllm["Deployment"]), resolve(GPU_PRESET, None, None)
    assert pod["args"][0] == recipe.base.model
    assert f"--max-lora-rank={recipe.train.rank + recipe.warmup.rank}" in pod["args"]
    labels = vllm["Deployment"]["spec"]["template"]["metadata"]["labels"]
    policy = vllm["NetworkPolicy"]["spec"]
    assert vllm["Service"]["spec"]["selector"] == policy["podSelector"]["matchLabels"] == labels
    assert policy["ingress"][0]["from"] == [{"podSelector": server["spec"]["selector"]}]
    url = f"http://{vllm['Service']['metadata']['name']}:8000/v1"
    assert f"# - --set=ask.adapter_endpoint={url}\n" in filled("infra/server/server.yaml")
    secrets = {"lorakiln-vllm": {"api-key": "theirs"}, "lorakiln-server": {"api-key": "ours"}}
    keys = [variables(each, secrets)["VLLM_API_KEY"] for each in (pod, container(server))]
    assert keys == ["theirs", "theirs"]
    account = vllm["Deployment"]["spec"]["template"]["spec"]["serviceAccountName"]
    assert f"ServiceAccount: {account}\n" in filled("infra/aws/accounts.yaml")


def test_the_operators_guide_explains_every_alert():
    guide = filled("docs/operating.md")
    assert [name for name in alerts() if f"`{name}`" not in guide] == []


@pytest.mark.parametrize("name", ["cronjob", "events", "gc"])
def test_kubernetes_retries_only_exit_75(name):
    rules = manifest(name)["spec"]["jobTemplate"]["spec"]["podFailurePolicy"]["rules"]
    assert rules[-1] == {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [75]}}


@pytest.mark.parametrize(("status", "tries"), [(0, 1), (2, 1), (3, 1), (75, 4)])
def test_the_retry_script_retries_only_exit_75(status, tries):
    command = [ROOT / "infra/retry.sh", "sh", "-c", f"echo tried; exit {status}"]
    run = subprocess.run(command, env=os.environ | {"RETRY_SECONDS": "0"}, capture_output=True)
    assert (run.returncode, run.stdout.count(b"tried")) == (status, tries)


def test_the_build_context_has_all_that_the_image_copies():
    lines = (filled("infra/Dockerfile") + filled("infra/vllm/Dockerfile")).splitlines()
    copies = [line.split() for line in lines if line[:4] == "COPY"]
    copied = {name for words in copies for name in words[1:-1] if not name.startswith("--")}
    allowed = {line[1:].rstrip("/") for line in filled(".dockerignore").split() if line[0] == "!"}
    assert copied == allowed
    assert all((ROOT / name).exists() for name in copied)


def test_the_image_asks_for_its_gpus_and_finds_a_mounted_driver():
    words = filled("infra/Dockerfile").split()
    assert {"NVIDIA_VISIBLE_DEVICES=all", "LD_LIBRARY_PATH=/usr/local/nvidia/lib64"} <= set(words)
