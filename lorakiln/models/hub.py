"""Finds a model's files, in a folder or through the Hugging Face cache, and fingerprints them."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import is_offline_mode, snapshot_download
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils.tqdm import tqdm
from safetensors import SafetensorError, safe_open

from lorakiln.models.templates import NO_PREAMBLE
from lorakiln.progress import doing, listener
from lorakiln.schemas.config import Model
from lorakiln.schemas.errors import ConfigError, RefusedError, UnavailableError, brief
from lorakiln.schemas.keys import digest

_WEIGHTS = ("model*.safetensors",)
_SLOW_TOKENIZER = ("vocab.json", "vocab.txt", "merges.txt", "*.model")
_DEFINING = (
    *_WEIGHTS,
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "[0-9]_*/config.json",
    "[0-9]_*/model.safetensors",
)
_ALSO_LOADED = (
    "model.safetensors.index.json",
    "generation_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_SHARD = re.compile(r"-of-(\d+)\.")
_SHA256 = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True)
class ModelFiles:
    pinned: Model
    """Names exactly these files, by an absolute path or by a name with its commit."""
    folder: Path

    @doing("hashing a model's files")
    def fingerprint(self) -> str:
        """Hashes the weights, tokenizer and template, with the same result for any copy."""
        return self._digest(hash_file)

    def identity(self) -> str:
        """Hashes those files' paths and modification times, without reading the files."""
        return self._digest(_status)

    def _digest(self, describe: Callable[[Path], object]) -> str:
        patterns: tuple[str, ...] = _DEFINING
        if not (self.folder / "tokenizer.json").exists():
            patterns += _SLOW_TOKENIZER
        paths = _matching(self.folder, patterns)
        try:
            return digest({p.relative_to(self.folder).as_posix(): describe(p) for p in paths})
        except OSError as error:
            raise ConfigError(f"can't read {error.filename}: {error.strerror}") from error


def stamp(identity: str, fingerprint: str) -> str:
    """Returns a token that records that the files with this identity have this fingerprint."""
    return digest(identity, fingerprint)


def find_model(model: Model) -> ModelFiles:
    """Returns the model's files, asking the hub only on a cache miss or for a branch or tag."""
    if folder := _local(model):
        files = ModelFiles(Model(model=str(folder)), folder)
    else:
        folder = _cached(model) or _download(model, _DEFINING + _SLOW_TOKENIZER + _ALSO_LOADED)
        files = ModelFiles(Model(model=model.model, revision=folder.name), folder)
    if missing := _missing(folder):
        raise ConfigError(f"the model {model.model} has no {missing}")
    return files


def commit_of(model: Model) -> str | None:
    """Returns the commit that `find_model` would take, without downloading any weights."""
    if _local(model):
        return None
    if model.revision and _COMMIT.fullmatch(model.revision):
        return model.revision
    return (_cached(model) or _download(model, ("config.json",))).name


def model_type(model: Model) -> str:
    return str(_config(model)["model_type"])


def require_causal(model: Model) -> None:
    """Refuses a model whose config.json shows that it is no causal language model."""
    if (config := _config(model)).get("is_encoder_decoder"):
        raise ConfigError(
            f"{model.model} is a sequence-to-sequence model, of type {config['model_type']}; "
            "choose a causal language model"
        )


def _config(model: Model) -> dict[str, Any]:
    """Returns the model's config.json, which has a `model_type`, without downloading weights."""
    path = (_on_this_machine(model) or _download(model, ("config.json",))) / "config.json"
    try:
        config = json.loads(path.read_bytes())
        return {**config, "model_type": config["model_type"]}
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise ConfigError(f"can't read a model_type from {path}: {brief(error)}") from error


def is_seq2seq(model: Model) -> bool:
    """Says whether the model is on this machine, and is a sequence-to-sequence model."""
    with suppress(ConfigError, OSError, ValueError, TypeError, KeyError):
        if folder := _on_this_machine(model):
            return bool(json.loads((folder / "config.json").read_bytes())["is_encoder_decoder"])
    return False


def count_weights(model: Model) -> int | None:
    """Returns the number of parameters, or None if the model isn't on this machine."""
    with suppress(ConfigError, SafetensorError, OSError):
        if folder := _on_this_machine(model):
            files = [safe_open(path, "np") for path in _matching(folder, _WEIGHTS)]
            shapes = (file.get_slice(n).get_shape() for file in files for n in file.offset_keys())
            return sum(map(math.prod, shapes))
    return None


def find_exactly(
    model: Model, fingerprint: str, role: str, stamps: Collection[str] = ()
) -> ModelFiles:
    """Returns the model's files, and refuses them unless they have the store's fingerprint."""
    files = find_model(model)
    is_known = stamp(files.identity(), fingerprint) in stamps
    if not is_known and files.fingerprint() != fingerprint.removesuffix(NO_PREAMBLE):
        raise RefusedError(
            f"the store was made for another {role}: the weights, tokenizer or chat template of "
            f"{model.model} differ from those it was baked with; use that model, or bake again"
        )
    return files


def _on_this_machine(model: Model) -> Path | None:
    return _local(model) or _cached(model)


def _local(model: Model) -> Path | None:
    path = Path(model.model).expanduser()
    if path.is_dir():
        return path.resolve()
    if model.model.startswith(("/", ".", "~")):
        raise ConfigError(f"the model folder {model.model} doesn't exist")
    return None


def _cached(model: Model) -> Path | None:
    if model.revision is None or _COMMIT.fullmatch(model.revision):
        # transformers leaves out files that it doesn't need, yet what it cached must work offline.
        with suppress(OSError, HFValidationError):
            folder = _snapshot(model, _DEFINING, local_files_only=True)
            return None if _missing(folder) else folder
    return None


def _download(model: Model, patterns: tuple[str, ...]) -> Path:
    name = model.model + (f" at revision {model.revision}" if model.revision else "")
    try:
        with doing("asking Hugging Face for a model") as say:
            bar = _bar_that_says(say, model.model) if listener.get() else None
            return _snapshot(model, patterns, tqdm_class=bar)
    except HFValidationError as error:
        raise ConfigError(f"{model.model!r} is neither a folder nor a model's name") from error
    except Exception as error:
        refusal = error if isinstance(error, HfHubHTTPError) else error.__cause__
        status = refusal.response.status_code if isinstance(refusal, HfHubHTTPError) else None
        if status in (400, 401, 403, 404):
            raise ConfigError(
                f"the model {name} is not a folder, and Hugging Face won't serve it (HTTP "
                f"{status}); check the name, and set HF_TOKEN if the model is gated or private"
            ) from error
        if is_offline_mode():
            raise ConfigError(
                f"the model {name} is neither a folder nor cached, and HF_HUB_OFFLINE is set"
            ) from error
        cause = brief(error.__cause__ or error)
        raise UnavailableError(
            f"the model {name} isn't cached, and can't be fetched: {cause}"
        ) from error


def _bar_that_says(say: Callable[[str], None], name: str) -> type[tqdm]:
    """Returns a class of progress bar that draws nothing, and says how much has arrived."""
    bars: list[tqdm] = []  # one counts the bytes received, and one those written

    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})
            if options.get("unit") == "B":
                bars.append(self)

        def update(self, n: float | None = 1) -> None:
            if any(self is bar for bar in bars):
                self.n += n or 0
                done, total = max(bar.n for bar in bars), max(bar.total or 0 for bar in bars)
                say(f"downloading {name}: {done / 1e6:,.0f} of {total / 1e6:,.0f} MB")

    return Bar


def _snapshot(model: Model, patterns: tuple[str, ...], **options: Any) -> Path:
    folder = snapshot_download(
        model.model, revision=model.revision, allow_patterns=[*patterns], **options
    )
    return Path(folder)


def _missing(folder: Path) -> str | None:
    """Names the first thing that the folder lacks to be a whole model, if any."""
    needs = {
        "config.json": ("config.json",),
        "weights in safetensors format": _WEIGHTS,
        "tokenizer": ("tokenizer.json", *_SLOW_TOKENIZER),
    }
    for what, patterns in needs.items():
        if not _matching(folder, patterns):
            return what
    weights = _matching(folder, _WEIGHTS)
    for path in weights:
        try:
            safe_open(path, "np")
        except (SafetensorError, OSError) as error:
            return f"readable {path.name} ({brief(error)})"
        if (shards := _SHARD.search(path.name)) and int(shards[1]) > len(weights):
            return f"more than {len(weights)} of its {int(shards[1])} weight files"
    return None


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return [path for pattern in patterns for path in folder.glob(pattern)]


def _status(path: Path) -> object:
    status = path.stat()
    return str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def hash_file(path: Path) -> str:
    # The cache links each large file to a blob named by its SHA-256, which saves reading it.
    target = path.readlink() if path.is_symlink() else path
    if target.parent.name == "blobs" and _SHA256.fullmatch(target.name):
        return target.name
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
