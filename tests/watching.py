"""Runs a program that uses the embedded Ray, and watches its processes and sockets from outside."""

import ipaddress
import os
import re
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from tests.corpora import write

# Loaded by every Python process of a bake. It notes, and stops, each attempt to leave loopback.
GUARD = """
import os, signal, socket, sys

def guard(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in (None, "127.0.0.1", "::1", "localhost", socket.gethostname()):
        with open(os.environ["OUTSIDE_LOG"], "a") as log:
            print(host, file=log)
        raise PermissionError(host)

sys.addaudithook(guard)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
"""
_PATCHER = """
from importlib.machinery import PathFinder

class Patcher:
    def find_spec(name, path, target=None):
        if name in PATCHES:
            spec = PathFinder.find_spec(name, path)
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda it: (run(it), exec(PATCHES[name], vars(it)))
            return spec

sys.meta_path.insert(0, Patcher)
"""
PRETEND_GPU = {"lorakiln.models.hardware": "def require_gpu(stage): pass"}
"""For a GPU that only Ray believes in."""
AS_ON_MACOS = {
    "lorakiln.pipelines.ray.datasets": "INDEXES_APART = True",
    "faiss": "assert 'torch' not in __import__('sys').modules",
    "torch": "assert 'faiss' not in __import__('sys').modules",
}
"""There a process that loads both can crash."""


def guard(patches):
    """With code to run at the end of each of these modules, in whichever process imports it."""
    return f"{GUARD}PATCHES = {patches!r}{_PATCHER}"


def python_path(first):
    return os.pathsep.join(filter(None, [str(first), os.environ.get("PYTHONPATH")]))


@dataclass
class Watched:
    home: object
    status: int = 0
    stdout: str = ""
    stderr: str = ""
    addresses: set = field(default_factory=set)
    actors: set = field(default_factory=set)
    survivors: list = field(default_factory=list)
    outside: str = ""


def watch(
    folder, *arguments, meanwhile=lambda actors: None, actor="StageActor|stage_task", patches=()
):
    write(
        folder,
        {"guard/sitecustomize.py": guard(dict(patches)), "outside.log": "", "home/.keep": ""},
    )
    run = Watched(folder / "home")
    environment = os.environ | {
        "HOME": str(run.home),
        "PYTHONPATH": python_path(folder / "guard"),
        "OUTSIDE_LOG": str(folder / "outside.log"),
    }
    family = set()
    with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
        process = psutil.Popen(
            [sys.executable, *map(str, arguments)],
            env=environment,
            stdout=out,
            stderr=err,
            cwd=folder,
        )
        deadline = time.monotonic() + 600
        while process.poll() is None:
            if time.monotonic() > deadline:
                process.kill()
            with suppress(psutil.Error):
                family.update(members := [process, *process.children(recursive=True)])
                actors = [p for p in members if re.search(actor, " ".join(p.cmdline()))]
                run.actors.update(actors)
                for connection in (c for member in members for c in member.net_connections()):
                    run.addresses.update(
                        end.ip for end in (connection.laddr, connection.raddr) if end
                    )
                meanwhile(actors)
            time.sleep(0.5)
    run.survivors = [member for member in family if _alive(member)]
    run.status, run.outside = process.returncode, (folder / "outside.log").read_text()
    run.stdout, run.stderr = (folder / "out").read_text(), (folder / "err").read_text()
    return run


def _alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def assert_contained(run):
    addresses = [ipaddress.ip_address(text.removeprefix("::ffff:")) for text in run.addresses]
    assert addresses
    assert [address for address in addresses if not address.is_loopback] == []
    assert run.outside == ""
    assert run.survivors == []
    assert not (run.home / ".ray").exists()
    assert not (run.home / "ray_bootstrap_config.yaml").exists()
