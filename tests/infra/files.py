"""The deployment files, filled in as a user would."""

import re
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
IMAGE = "registry.example/lorakiln:1"


def filled(name, bucket="corp", **constants):
    text = (ROOT / name).read_text().replace("YOUR_BUCKET", bucket).replace("YOUR_IMAGE", IMAGE)
    for constant, value in constants.items():
        text, count = re.subn(rf"(?m)^({constant}\b.*? = ).*$", rf"\g<1>{value}", text)
        assert count == 1
    return text


def manifest(name, bucket="corp"):
    *_, last = yaml.safe_load_all(filled(f"infra/kuberay/{name}.yaml", bucket))
    return last


def container(cronjob):
    (only,) = cronjob["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    return only
