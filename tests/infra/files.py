"""The deployment files, filled in as a user would."""

import re
from pathlib import Path

import yaml

GPU_PRESET = "gpu-teacher"
"""The preset with which the files in infra/ bake."""
ROOT = Path(__file__).parents[2]
IMAGE = "registry.example/lorakiln:1"


def filled(name, bucket="corp", **constants):
    text = (ROOT / name).read_text().replace("YOUR_BUCKET", bucket).replace("YOUR_IMAGE", IMAGE)
    text = text.replace("YOUR_STORAGE_CLASS", "shared")
    for constant, value in constants.items():
        literal = str(value).replace("\\", "\\\\")
        text, count = re.subn(rf"(?m)^({constant}\b.*? = ).*$", rf"\g<1>{literal}", text)
        assert count == 1
    return text


def manifest(name, bucket="corp"):
    *_, last = yaml.safe_load_all(filled(f"infra/kuberay/{name}.yaml", bucket))
    return last


def server_objects(bucket="corp", name="server"):
    """By kind."""
    objects = yaml.safe_load_all(filled(f"infra/{name}/{name}.yaml", bucket))
    return {each["kind"]: each for each in objects}


def container(workload):
    """The one of a CronJob, a Deployment or a group of Ray's."""
    while "containers" not in workload:
        workload = next(workload[k] for k in ("jobTemplate", "template", "spec") if k in workload)
    (only,) = workload["containers"]
    return only


def variables(container, objects):
    """As the kubelet sets them, given the data of Secrets and ConfigMaps by name."""
    found = {}
    for each in container["env"]:
        (source,) = each.get("valueFrom", {"": {}}).values()
        if "value" in each:
            found[each["name"]] = each["value"]
        elif source.get("name") in objects:
            found[each["name"]] = objects[source["name"]][source["key"]]
        else:
            assert source.get("optional") or "key" not in source
    return found


def alerts():
    groups = yaml.safe_load(filled("infra/monitoring/alerts.yaml"))["groups"]
    return {rule["alert"]: rule for group in groups for rule in group["rules"]}
