"""Lists what programs can rely on, one fact a line."""

import dataclasses
import inspect
import json
import tempfile
import typing
from contextlib import redirect_stdout
from io import StringIO

import httpx2
import typer

import lorakiln
from lorakiln.cli.main import app, run
from lorakiln.schemas.settings import PRESETS, flatten, resolve

ROUTES = [
    "GET /",
    "GET /healthz",
    "HEAD /healthz",
    "GET /v1/models",
    "GET /v1/models/lorakiln/parametric",
    "POST /v1/search",
    "POST /v1/chat/completions",
    "GET /metrics",
]


def python():
    for name in lorakiln.__all__:
        value = getattr(lorakiln, name)
        yield f"name {name}"
        if dataclasses.is_dataclass(value):
            yield from fields(name, value)
        if isinstance(value, type) and issubclass(value, Exception):
            yield f"error {name} {value.__base__.__name__} {value.kind} {value.exit_status}"
        else:
            yield from parameters(name, value)
    for name in ("ask", "search", "refresh"):
        yield from parameters(f"Engine.{name}", getattr(lorakiln.Engine, name))
    yield f"property Engine.snapshot {isinstance(lorakiln.Engine.snapshot, property)}"


def parameters(owner, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind is not each.VAR_KEYWORD:
            where = "keyword" if each.kind is each.KEYWORD_ONLY else place
            default = "required" if each.default is each.empty else repr(each.default)
            yield f"parameter {owner} {where} {each.name} {default}"


def fields(path, kind):
    if dataclasses.is_dataclass(kind):
        for name, inner in typing.get_type_hints(kind).items():
            yield f"field {path}.{name}"
            yield from fields(f"{path}.{name}", inner)
    for inner in typing.get_args(kind):
        yield from [f"value {path} {inner}"] if isinstance(inner, str) else fields(path, inner)


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        for each in command.params:
            traits = (each.required, each.default, each.multiple, each.envvar)
            yield f"flag {name} {' '.join(each.opts)} {traits}"


def presets():
    for preset in PRESETS:
        for key, value in flatten(resolve(preset, None, None).model_dump(mode="json")):
            yield f"setting {key}" if key.startswith("resources.") else f"{preset} {key} {value!r}"


def keys(path, value):
    for inner in value if isinstance(value, list) else ():
        yield from keys(path, inner)
    for name, inner in value.items() if isinstance(value, dict) else ():
        yield f"json {path}.{name}"
        yield from keys(f"{path}.{name}", inner)


def replies(store):
    """Yields the JSON of the commands that print no public dataclass."""
    with tempfile.TemporaryDirectory() as out:
        for command in (
            ["status"],
            ["inspect", "lamp.txt"],
            ["export", "--document", "lamp.txt", "--out", out],
            ["eval", "--modes", "parametric", "--limit", "1"],
            ["erase", "nothing"],
        ):
            with redirect_stdout(printed := StringIO()):
                run([*command, "--store", str(store), "--json"])
            yield from keys(command[0], json.loads(printed.getvalue()))


def routes(url):
    bodies = {
        "/v1/search": {"query": "Who?"},
        "/v1/chat/completions": {
            "model": "lorakiln/parametric",
            "messages": [{"role": "user", "content": "Who?"}],
        },
    }
    with httpx2.Client(base_url=url, timeout=60, trust_env=False) as client:
        for method, path in map(str.split, ROUTES):
            reply = client.request(method, path, json=bodies.get(path))
            yield f"route {method} {path} {reply.status_code}"
            if reply.content and reply.headers["content-type"] == "application/json":
                yield from keys(path, reply.json())
    types = (line for line in reply.text.splitlines() if line.startswith("# TYPE lorakiln"))
    yield from (line.replace("# TYPE", "metric") for line in types)


def interface(store, url):
    return {*python(), *flags(), *presets(), *replies(store), *routes(url)}
