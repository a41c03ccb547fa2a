"""The settings. A recipe decides what an artefact holds; resources decide only where and how fast.

Recipe fields are required and get their values from a preset or a store, so a preset can change
without changing what a stored recipe means. A field added later must have a default that keeps
the earlier behaviour: keys leave out whatever is at its default.
"""

import os
from string import Formatter
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

Share = Annotated[float, Field(ge=0, le=1)]
Precision = Literal["auto", "float32", "bfloat16"]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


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


class Augment(Model):
    endpoint: str | None = None
    """The base URL of an OpenAI-compatible server that has `model`. Remembered, never hashed."""
    method: Literal["auto", "sentences", "list"]
    """`sentences` samples one question at a time about each sentence, which small models can do;
    `list` asks for many pairs in one reply. `auto` is `sentences` for sequence-to-sequence models
    and `list` for the rest."""
    questions: PositiveInt
    """Questions asked for per sentence, before duplicates and unsupported pairs are dropped."""
    rewrites: NonNegativeInt
    temperature: PositiveFloat
    top_p: float = Field(gt=0, le=1)
    prompts: Prompts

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


class Recipe(Section):
    chunking: Chunking
    base: Model
    augment: Augment
    train: Train
    embed: Model


class Resources(Section):
    ray_address: str | None = None
    """The cluster to run on. Unset, it is RAY_ADDRESS, and without that Ray is embedded."""
    actors: PositiveInt | None = None
    """Actors per stage. Unset, there is one per GPU, or else one per 8 CPUs."""
    precision: Precision = "auto"
    """`auto` is bfloat16 where the hardware has it natively."""
    shard_size: PositiveInt = 32
    """The most passages that an actor takes at a time."""
    tokens_per_pass: PositiveInt | None = None
    """Tokens packed into one training pass. Unset, 1,024 on a CPU and 4,096 on a GPU."""
    generation_batch: PositiveInt = 96
    """Texts that a local augmenter writes at once."""
    requests: PositiveInt = 8
    """Requests that an actor has open at the endpoint."""
    request_timeout: PositiveFloat = 120
    request_retries: NonNegativeInt = 5
    failure_budget: Share = 0.1
    """The share of documents, and of passages, that may fail. Above 0, five may always fail."""

    @property
    def cluster(self) -> str | None:
        address = self.ray_address or os.environ.get("RAY_ADDRESS")
        return None if address in ("", "local") else address


class Config(Recipe):
    resources: Resources = Resources()

    @property
    def recipe(self) -> Recipe:
        return Recipe(**{name: getattr(self, name) for name in Recipe.model_fields})
