"""The settings. A recipe decides what an artefact holds; resources decide only where and how fast.

Recipe fields are required and get their values from a preset or a store, so a preset can change
without changing what a stored recipe means. A field added later must have a default that keeps
the earlier behaviour: keys leave out whatever is at its default. It must also stay out of snapshot
records while it has that value (`Field(exclude_if=...)`), or older versions can't open the store.
"""

import json
import os
from contextlib import suppress
from string import Formatter
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from lorakiln.schemas.asking import Rule
from lorakiln.schemas.durations import to_seconds
from lorakiln.schemas.patterns import matches

Share = Annotated[float, Field(ge=0, le=1)]
Precision = Literal["auto", "float32", "bfloat16"]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


def _listed(value: Any) -> Any:
    """`--set` gives text: a JSON list, or patterns that commas part."""
    if isinstance(value, str):
        with suppress(ValueError):
            if isinstance(patterns := json.loads(value), list):
                return patterns
        pieces = value[1:-1] if value.startswith("[") and value.endswith("]") else value
        return [piece.strip(" '\"") for piece in pieces.split(",") if piece.strip()]
    return () if value is None else value


Patterns = Annotated[tuple[str, ...], BeforeValidator(_listed)]


class Reading(Section):
    include: Patterns = ()
    """Over a file's path below its source, as is `exclude`. Unset, every file is included."""
    exclude: Patterns = ()
    never_bake: Patterns = ()
    """Over document ids. These are searchable, and get no adapter."""
    id_column: str | None = None
    title_column: str | None = None
    text_column: str | None = None
    metadata_columns: Patterns = ()
    """Kept for questions to filter by, as front matter and a row's `metadata` always are."""

    def wants(self, path: str) -> bool:
        return (not self.include or matches(path, self.include)) and not matches(path, self.exclude)

    def bakes(self, document: str) -> bool:
        return not (self.never_bake and matches(document, self.never_bake))


class Chunking(Section):
    method: Literal["content", "none"]
    """`content` cuts at headings, paragraphs and sentences; `none` keeps each document whole."""
    words: int = Field(ge=10)
    """The length that passages have on average."""


class Model(Section):
    model: str = Field(min_length=1)
    """A Hugging Face name or a folder."""
    revision: str | None = None
    """A commit, branch or tag. Unset, it is the commit that the store remembers."""


def _placeholders(*required: str) -> AfterValidator:
    allowed = {"title", *required}

    def check(prompt: str) -> str:
        used = {name for _, name, _, _ in Formatter().parse(prompt) if name is not None}
        if not set(required) <= used <= allowed:
            names = " and ".join(f"{{{name}}}" for name in required)
            raise ValueError(f"the prompt must use {names}, and besides may use only {{title}}")
        return prompt

    return AfterValidator(check)


class Prompts(Section):
    question: Annotated[str, _placeholders("text")]
    answer: Annotated[str, _placeholders("text", "question")]
    pairs: Annotated[str, _placeholders("text", "count")]
    rewrite: Annotated[str, _placeholders("text")]
    span: Annotated[str, _placeholders("text", "answer")] | None = None


class Augment(Model):
    endpoint: str | None = None
    """The base URL of an OpenAI-compatible server that has `model`. Remembered, never hashed."""
    method: Literal["auto", "spans", "sentences", "list"]
    """`spans` and `sentences` ask for one question at a time, which small models can do; `list`
    asks for many pairs in one reply. `auto` is `list`, but for sequence-to-sequence models
    `spans`, or `sentences` if there is no `prompts.span`."""
    questions: PositiveInt
    """Questions asked for per sentence, before duplicates and unsupported pairs are dropped."""
    rewrites: NonNegativeInt
    temperature: PositiveFloat
    top_p: float = Field(gt=0, le=1)
    prompts: Prompts
    span_questions: PositiveInt = 4
    """Takes the place of `questions` in the method `spans`."""
    max_pairs: PositiveInt | None = None
    probes: NonNegativeInt = 0
    """Pairs that each passage keeps out of training, to test its adapter with."""

    @model_validator(mode="after")
    def _has_its_prompt(self) -> Self:
        if self.method == "spans" and self.prompts.span is None:
            raise ValueError("the method spans needs augment.prompts.span")
        return self

    @field_validator("endpoint")
    @classmethod
    def _plain_url(cls, endpoint: str | None) -> str | None:
        if endpoint is not None:
            url = urlsplit(endpoint)
            if url.scheme not in ("http", "https") or not url.hostname:
                raise ValueError("expected a URL such as http://localhost:8000/v1")
            if url.username or url.password or url.query:
                raise ValueError("the store keeps this URL, so put the key in OPENAI_API_KEY")
        return endpoint


class Train(Section):
    rank: PositiveInt
    alpha: PositiveFloat
    learning_rate: PositiveFloat
    """Adam's rate at the start of the first round. It falls linearly to zero in each round."""
    batch_size: PositiveInt
    """Pairs per step of one adapter."""
    passes: PositiveInt
    """Passes over the pairs in the first round. Later rounds halve these, and the rate."""
    target_recall: Share
    """An adapter is done after the first round that leaves it answering this share of its pairs."""
    max_rounds: PositiveInt
    seed: NonNegativeInt
    """Seeds the initial A matrices, which all adapters share."""
    method: Literal["dense", "paper"] = "dense"
    """`paper` has the published samples, loss and optimizer, at a constant rate."""
    warmup: bool = True
    """Whether to build on the store's latest warm-up, if it has one."""


class Ask(Section):
    """How the store is asked unless a question says otherwise. No key depends on these."""

    retriever: Literal["hybrid", "dense", "bm25"] = "dense"
    reranker: str | None = None
    """A cross-encoder's name or folder. It puts the retriever's best in order."""
    k: PositiveInt | None = None
    compose: Rule | None = None
    """Unset, this and `k` are lorakiln's defaults."""
    combine_strength: Share = 1
    """Multiplies the adapters where the prompt has their passages too."""
    min_relevance: Share = 0.18
    """`auto` abstains if no passage has this hybrid score. At 0 it tries every question."""
    min_probe_recall: Share = 0.25
    """`auto` trusts no adapter that answers a smaller share of its probes."""


class Recipe(Section):
    chunking: Chunking
    base: Model
    augment: Augment
    train: Train
    embed: Model
    ask: Ask = Ask()
    source: Reading = Reading()


def _placeable(amount: float) -> float:
    if amount > 1 and amount % 1:
        raise ValueError("Ray takes a whole number, or a fraction below 1")
    return amount


class PoolSize(Section):
    """What is unset follows from the cluster's nodes."""

    cpus: Annotated[float, Field(ge=0.001), AfterValidator(_placeable)] | None = None
    gpus: Annotated[float, Field(ge=0), AfterValidator(_placeable)] | None = None
    """Both for each actor."""
    min_actors: PositiveInt = 1
    max_actors: PositiveInt | None = None

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.max_actors and self.max_actors < self.min_actors:
            raise ValueError("max_actors is below min_actors")
        return self


class Resources(Section):
    ray_address: str | None = None
    """The cluster to run on. Unset, it is RAY_ADDRESS, and without that Ray is embedded."""
    actors: PositiveInt | None = None
    """Actors per stage. Unset, there is one per GPU, or else one per 8 CPUs."""
    augment: PoolSize = PoolSize()
    train: PoolSize = PoolSize()
    precision: Precision = "auto"
    """`auto` is bfloat16 where that is native, with int8 products on most x86 CPUs."""
    augment_backend: Literal["auto", "transformers", "vllm"] = "auto"
    """Runs an augmenter that has no endpoint. `auto` is vLLM on a GPU, if it is installed."""
    shard_size: PositiveInt | None = None
    """The most passages that an actor takes at a time. Unset, it follows from the device."""
    tokens_per_pass: PositiveInt | None = None
    """Tokens packed into one training pass."""
    generation_batch: PositiveInt | None = None
    """Texts that a local augmenter writes at once. Unset, both follow from the device."""
    requests: PositiveInt | None = None
    """Requests that an actor has open at the endpoint. Unset, it adapts to the endpoint."""
    request_timeout: PositiveFloat = 120
    request_retries: NonNegativeInt = 5
    failure_budget: Share = 0.1
    """The share of documents, and of passages, that may fail. Above 0, five may always fail."""
    publish_every: Annotated[float, BeforeValidator(to_seconds)] = 1800
    """How often a long bake commits what is ready."""

    @property
    def cluster(self) -> str | None:
        address = self.ray_address or os.environ.get("RAY_ADDRESS")
        return None if address in ("", "local") else address


class WarmupRecipe(Section):
    """For `lorakiln warmup` alone. A store's recipe has the result, not these."""

    rank: PositiveInt = 4
    alpha: PositiveFloat = 16.0
    learning_rate: PositiveFloat = 0.0005
    batch_size: PositiveInt = 8
    """Questions in a step, over all workers."""
    passes: PositiveInt = 1


class Config(Recipe):
    warmup: WarmupRecipe = WarmupRecipe()
    resources: Resources = Resources()

    @property
    def recipe(self) -> Recipe:
        return Recipe(**{name: getattr(self, name) for name in Recipe.model_fields})
