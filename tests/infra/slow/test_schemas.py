"""The files that can't run here, against their linters and published schemas."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.infra.files import ROOT, filled, manifest
from tests.infra.slow.rig import TOOLS


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_dockerfiles_pass_hadolint():
    run(TOOLS / "linters/bin/hadolint", ROOT / "infra/Dockerfile", ROOT / "infra/vllm/Dockerfile")


def test_kubernetes_objects_and_rays_pods_fit_the_schema(tmp_path):
    names = ("account", "cronjob", "events", "gc", "models")
    texts = [filled(f"infra/kuberay/{name}.yaml") for name in names]
    texts += [filled("infra/server/server.yaml"), filled("infra/vllm/vllm.yaml")]
    objects = [each for text in texts for each in yaml.safe_load_all(text)]
    spec = manifest("raycluster")["spec"]
    submitter = {"template": manifest("rayjob")["spec"]["submitterPodTemplate"]}
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"], submitter):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}}
        objects.append(pod | group["template"])
    (path := tmp_path / "all.yaml").write_text(yaml.safe_dump_all(objects))
    report = run(TOOLS / "linters/bin/kubernetes-validate", "--strict", path)
    assert report.count("passed") == len(objects)


def test_templates_and_policies_fit_aws_schemas(tmp_path):
    policies = {
        role: {
            "Type": "AWS::IAM::ManagedPolicy",
            "Properties": {"PolicyDocument": json.loads(filled(f"infra/policies/{role}.json"))},
        }
        for role in ("reader", "writer", "questions")
    }
    (path := tmp_path / "policies.json").write_text(json.dumps({"Resources": policies}))
    lint = Path(sys.executable).with_name("cfn-lint")  # moto brings it
    run(lint, "--include-checks=I3510", "--", path, *ROOT.glob("infra/aws/*.yaml"))


@pytest.mark.parametrize("tool", ["airflow", "dagster"])
def test_orchestrators_have_neither_torch_nor_ray(tool):
    listed = run(TOOLS / tool / "bin/pip", "list", "--format=json", "--disable-pip-version-check")
    names = {package["name"].lower() for package in json.loads(listed)}
    assert names & {"lorakiln", "torch", "ray", "transformers", "s3fs"} == {"lorakiln"}
