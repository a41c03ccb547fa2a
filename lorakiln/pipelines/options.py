"""The arguments of a bake, declared once for `bake`, `watch`, `submit` and the command line."""

import inspect
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from lorakiln.corpus.changes import line_names, read_changes
from lorakiln.objects.locate import Location, absolute
from lorakiln.schemas.durations import Duration, argument_seconds
from lorakiln.schemas.errors import ConfigError
from lorakiln.schemas.settings import Layers, Overrides, merged

Arguments = ParamSpec("Arguments")
Options = TypeVar("Options")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Flag:
    """How an option appears on the command line."""

    help: str
    metavar: str | None = None
    type: Any = bool


def _flag(help: str, metavar: str | None = None, type: Any = bool) -> Any:
    default = False if type is bool else None
    return field(default=default, metadata={"flag": Flag(help, metavar, type)})


@dataclass(frozen=True)
class BakeOptions:
    sources: Location | Sequence[Location]
    store: Location
    config: Layers = None
    _: KW_ONLY
    preset: str | None = None
    changed: Location | Sequence[str] | None = _flag(
        "Read only what this names: ids, files, folders or S3 events. - is stdin.", "FILE", str
    )
    pairs: Location | None = _flag(
        "Also bake these rows of question, answer and, if you like, document.", "FILE", str
    )
    augmentations: Location | None = _flag(
        "Train on these pairs, as `pairs` prints them, and not the augmenter's.", "FILE", str
    )
    drop_augmentations: bool = _flag("Go back from imported pairs to the augmenter's.")
    dry_run: bool = _flag("Say what would be done, why and how long. Write nothing.")
    max_passages: int | None = _flag(
        "Index all passages, and train at most N. With 0, only index.", "N", int
    )
    deadline: Duration | None = _flag("Commit what is ready after, say, 45m.", "DURATION", str)
    question_log: Location | None = _flag(
        "Train first the passages that this log's answers used most.", "URI", str
    )
    min_questions: int | None = _flag(
        "Leave as text the passages that fewer of its answers used.", "N", int
    )
    allow_mass_delete: bool = _flag("Let a source go, or over half of it, a table or the store.")
    allow_retrain: bool = _flag("Let a new recipe retrain the whole store.")
    retry_failed: bool = _flag("Try the passages in quarantine again.")
    gate: float | None = _flag(
        "Commit only if the pairs fit their passages, and adapters answer this share of the "
        "probes, 0 to 1.",
        "SHARE",
        float,
    )
    progress: bool = True

    def __post_init__(self) -> None:
        if self.max_passages is not None and self.max_passages < 0:
            raise ConfigError(f"max_passages must be 0 or more, not {self.max_passages}")
        if self.min_questions is not None and self.min_questions < 0:
            raise ConfigError(f"min_questions must be 0 or more, not {self.min_questions}")
        if self.min_questions is not None and self.question_log is None:
            raise ConfigError("--min-questions needs --question-log, whose questions it counts")
        if self.augmentations is not None and self.drop_augmentations:
            raise ConfigError("give --augmentations or --drop-augmentations, not both")
        if self.gate is not None and not 0 <= self.gate <= 1:
            raise ConfigError(f"the gate is a share between 0 and 1, not {self.gate}")
        object.__setattr__(self, "sources", self.locations)  # an iterator can be read only once

    @property
    def locations(self) -> list[Location]:
        sources = self.sources
        return [sources] if isinstance(sources, str | os.PathLike) else list(sources)

    @property
    def settings(self) -> Overrides:
        """Returns `config`, with the pairs file, which the store remembers by its full name."""
        settings = merged(self.config)
        if pairs := self.pairs or settings.get("source.pairs"):
            settings["source.pairs"] = absolute(pairs)
        return settings

    @property
    def source_names(self) -> str:
        return ", ".join(map(str, self.locations)) or "an empty list of sources"

    def changed_ids(self) -> list[str] | None:
        """Returns the ids that `changed` names, reading its file if it is one."""
        if isinstance(self.changed, str | os.PathLike):
            return read_changes(self.changed)
        if self.changed is None:
            return None
        return [name for each in self.changed for name in line_names(str(each)) if name]

    def end_time(self) -> float:
        """Returns the deadline of a bake that starts now, in seconds since the epoch."""
        if self.deadline is None:
            return math.inf
        return time.time() + argument_seconds("deadline", self.deadline)


FLAGS: dict[str, Flag] = {f.name: f.metadata["flag"] for f in fields(BakeOptions) if f.metadata}


def flag_name(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def called_with(
    options: Callable[Arguments, Options],
) -> Callable[[Callable[[Options], Result]], Callable[Arguments, Result]]:
    """Gives a function of one options object the object's own arguments, for mypy and `help`."""

    def decorate(function: Callable[[Options], Result]) -> Callable[Arguments, Result]:
        @wraps(function)
        def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            return function(options(*arguments, **keywords))

        returned = inspect.signature(function).return_annotation
        vars(call)["__signature__"] = inspect.signature(options).replace(return_annotation=returned)
        described = (f"{name}: {flag.help}" for name, flag in FLAGS.items())
        call.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *described])
        return call

    return decorate
