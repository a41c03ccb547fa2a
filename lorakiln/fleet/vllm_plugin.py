"""Lets `vllm serve` load adapters from a store on demand, and drop those that leave it.

It runs in vLLM's environment, under two entry points: `register` adds the resolver, and
`StorePlugin` gives it the server. Every vLLM process imports this module, so it imports little.
"""

import asyncio
import logging
import os
import re
from argparse import Namespace
from typing import TYPE_CHECKING, Any

from vllm import envs
from vllm.lora.request import LoRARequest
from vllm.lora.resolver import LoRAResolver, LoRAResolverRegistry

from lorakiln.schemas.errors import ConfigError, LorakilnError, brief

if TYPE_CHECKING:
    from pathlib import Path

    from fastapi import FastAPI
    from starlette.types import ASGIApp, Receive, Scope, Send

    from lorakiln.fleet.copies import LocalCopies

log = logging.getLogger("vllm.lorakiln")  # vLLM shows only the loggers below its own

NAME = "lorakiln"
STORE, DISK_MB = "LORAKILN_VLLM_STORE", "LORAKILN_VLLM_DISK_MB"
DEFAULT_DISK_MB = 8192
POLL_SECONDS = 2


class StoreResolver(LoRAResolver):
    copies: "LocalCopies | None" = None

    async def resolve_lora(self, base_model_name: str, lora_name: str) -> LoRARequest | None:
        from lorakiln.schemas.snapshot import ADAPTER_NAME

        if not (self.copies and re.fullmatch(ADAPTER_NAME, lora_name)):
            return None
        try:
            folder = await asyncio.to_thread(self.copies.fetch, lora_name)
        except (LorakilnError, OSError) as error:
            log.warning("can't load %s: %s", lora_name, brief(error))
            return None
        # vLLM replaces the number.
        return folder and LoRARequest(lora_name=lora_name, lora_int_id=1, lora_path=str(folder))


def register() -> None:
    if not os.environ.get(STORE):
        return
    if NAME not in (envs.VLLM_PLUGINS or ()) or not envs.VLLM_ALLOW_RUNTIME_LORA_UPDATING:
        raise ConfigError(
            f"with {STORE}, also set VLLM_PLUGINS={NAME} and VLLM_ALLOW_RUNTIME_LORA_UPDATING=True"
        )
    LoRAResolverRegistry.register_resolver(NAME, StoreResolver())


class StorePlugin:
    """Watches the store. vLLM asks a resolver once, and would serve an erased adapter for ever."""

    name, required_tasks = NAME, ("generate",)

    def __init__(self) -> None:
        self._under_way: set[asyncio.Event] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._leaving: set[Path] = set()

    def attach_router(self, app: "FastAPI") -> None:
        app.add_middleware(self._tracked)

    async def init_state(self, engine_client: Any, state: Any, args: Namespace) -> None:
        from lorakiln.fleet.copies import LocalCopies
        from lorakiln.schemas.config import Model

        if not (store := os.environ.get(STORE)):
            raise ConfigError(f"the plugin {NAME} needs the store's folder or URI in {STORE}")
        if not args.enable_lora:
            raise ConfigError(f"the plugin {NAME} needs --enable-lora")
        if not (megabytes := os.environ.get(DISK_MB, str(DEFAULT_DISK_MB))).isdecimal():
            raise ConfigError(f"{DISK_MB} must be a whole number, not {megabytes!r}")
        base = Model(model=args.model, revision=args.revision)
        self._copies = await asyncio.to_thread(LocalCopies, store, base, int(megabytes) << 20)
        self._engine, self._models = engine_client, state.openai_serving_models
        LoRAResolverRegistry.get_resolver(NAME).copies = self._copies
        self._watching = asyncio.create_task(self._watch())

    def _tracked(self, app: "ASGIApp") -> "ASGIApp":
        async def tracked(scope: "Scope", receive: "Receive", send: "Send") -> None:
            ended = asyncio.Event()
            if scope["type"] == "http":
                self._under_way.add(ended)
            try:
                await app(scope, receive, send)
            finally:
                self._under_way.discard(ended)
                ended.set()

        return tracked

    async def _watch(self) -> None:
        problem = None
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                await asyncio.to_thread(self._copies.refresh)
                problem = None
            except Exception as error:  # nothing may end the watching
                if problem != (problem := brief(error)):
                    log.warning("can't take the store's latest snapshot: %s", problem)
            for folder, name in self._copies.unwanted().items():
                if folder not in self._leaving:
                    self._leaving.add(folder)
                    self._tasks.add(task := asyncio.create_task(self._drop(folder, name)))
                    task.add_done_callback(self._tasks.discard)

    async def _drop(self, folder: "Path", name: str) -> None:
        """Unlists the adapter at once, and then takes it out of memory and off the disk."""
        async with self._models.lora_resolver_lock[name]:
            loaded = self._models.lora_requests.get(name)
            is_listed = loaded and loaded.lora_path == str(folder)
            if is_listed:
                del self._models.lora_requests[name]
        # A request under way may have the engine read the folder again, and a missing one kills it.
        for ended in [*self._under_way]:
            await ended.wait()
        if is_listed:
            await self._engine.remove_lora(loaded.lora_int_id)
        self._copies.delete(folder)
        self._leaving.remove(folder)
