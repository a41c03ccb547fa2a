"""Defines the settings. A recipe decides what an artefact holds; resources, where and how fast.

Recipe fields are required and get their values from a preset or a store, so a preset can change
without changing what a stored recipe means. A field added later must have a default that keeps the
earlier behaviour: keys leave out whatever is at its default.
"""

import json
import math
import os
import re
from contextlib import suppress
from string import Formatter
from typing import Annotated, Any, Literal, Self, get_args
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
    model_validator,
)

from lorakiln.schemas.asking import DEFAULT_MAX_TOKENS, Rule, Trigger
from lorakiln.schemas.durations import to_seconds
from lorakiln.schemas.patterns import matches

Share = Annotated[float, Field(ge=0, le=1)]
Precision = Literal["auto", "float32", "bfloat16"]
MAX_RANK_DOUBLINGS = 4


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


def _listed(value: Any) -> Any:
    """Parses the text that `--set` gives: a JSON list, or comma-separated patterns."""
    if isinstance(value, str):
        with suppress(ValueError):
            if isinstance(patterns := json.loads(value), list):
                return patterns
        pieces = value[1:-1] if value.startswith("[") and value.endswith("]") else value
        return [piece.strip(" '\"") for piece in pieces.split(",") if piece.strip()]
    return () if value is None else value


Patterns = Annotated[tuple[str, ...], BeforeValidator(_listed)]
_OFFICE_LOCK = re.compile(r"(?:^|/)~\$[^/]*\.(?:doc|xls|ppt)[xm]?$", re.IGNORECASE)


def _converter_name(name: str | None) -> str | None:
    """Checks only the spelling, since opening a store must not import what its settings name."""
    if name and not re.fullmatch(r"docling|\w+(?:\.\w+)*:\w+(?:\.\w+)*", name):
        raise ValueError("expected docling, or a function as package.module:function")
    return name or None


def _text_codec(name: str | None) -> str | None:
    try:
        "".encode(name or "utf-8")
    except (LookupError, ValueError):
        raise ValueError(f"expected a text encoding such as cp1252, not {name!r}") from None
    return name or None


class Reading(Section):
    include: Patterns = ()
    """Reads only the files whose paths below their source match. Unset, it reads all."""
    exclude: Patterns = ()
    never_bake: Patterns = ()
    """Documents whose ids match are searchable, and get no adapter."""
    encoding: Annotated[str | None, AfterValidator(_text_codec)] = None
    """Names the encoding of text files that are not Unicode. Unset, it is guessed."""
    id_column: str | None = None
    title_column: str | None = None
    text_column: str | None = None
    metadata_columns: Patterns = ()
    """Questions can filter by these columns, as they can by front matter and a row's `metadata`."""
    pairs: str | None = None
    """Names a file of the user's own pairs, each of which gets an adapter."""
    converter: Annotated[str | None, AfterValidator(_converter_name)] = None
    """Names `docling`, or a `package.module:function` from a file's bytes and name to Markdown."""
    converter_files: Patterns = ("*.pdf",)
    """The converter gets the files that match, whether or not lorakiln knows their format."""

    def converts(self, path: str) -> bool:
        names = (path, re.sub(r"(?i)\.gz$", "", path)) if self.converter else ()
        return any(matches(name, self.converter_files) for name in names)

    def wants(self, path: str) -> bool:
        if _OFFICE_LOCK.search(path):  # it lies beside a document while that is open
            return False
        return (not self.include or matches(path, self.include)) and not matches(path, self.exclude)

    def bakes(self, document: str) -> bool:
        names = document.split("/")  # a qualified id, such as @hr/a.md, ends in the plain one
        ids = ("/".join(names[n:]) for n in range(len(names) if document[:1] == "@" else 1))
        return not (self.never_bake and any(matches(id, self.never_bake) for id in ids))


class Chunking(Section):
    method: Literal["blocks", "structure", "content", "none"]
    """`content` cuts at headings, paragraphs and sentences. `structure` also keeps code whole,
    repeats table headers and drops link targets. `blocks` also keeps short lists whole, and a
    lead-in with what it introduces. `none` keeps each document whole."""
    words: int = Field(ge=10)
    """Passages have this many words on average."""


class Model(Section):
    model: str = Field(min_length=1)
    """Names a Hugging Face model or a folder."""
    revision: str | None = None
    """Names a commit, branch or tag. Unset, it is the commit that the store remembers."""


class Embed(Model):
    """A bake fills in what isn't given: as the store has it, or else as suits the model."""

    query_prompt: str | None = None
    passage_prompt: str | None = None
    """The prompts go before each question and each passage. None leaves them to the library."""
    windows: bool = False
    """Gives a passage further vectors for the text past the model's limit."""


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
    more: Annotated[str, _placeholders("questions")] | None = None
    """Follows `pairs` in later rounds, with the questions that the model has written so far."""


def _plain_url(endpoint: str | None) -> str | None:
    if endpoint is not None:
        url = urlsplit(endpoint)
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ValueError("expected a URL such as http://localhost:8000/v1")
        if url.username or url.password or url.query:
            raise ValueError("the store keeps this URL, so put the key in OPENAI_API_KEY")
    return endpoint


Url = Annotated[str | None, AfterValidator(_plain_url)]


def _request_fields(fields: Any) -> str | None:
    """Returns the fields as canonical JSON, so that their order changes no key."""
    with suppress(TypeError, ValueError):
        fields = json.loads(fields)
    if not isinstance(fields, dict | None):
        raise ValueError('expected a JSON object, such as {"reasoning_effort": "low"}')
    if ours := sorted({"model", "messages", "stream"}.intersection(fields or ())):
        raise ValueError(f"lorakiln sets {ours[0]} itself")
    return json.dumps(fields, sort_keys=True, allow_nan=False, default=str) if fields else None


class Augment(Model):
    endpoint: Url = None
    """Gives the base URL of an OpenAI-compatible server for `model`. It is stored, never hashed."""
    method: Literal["auto", "spans", "sentences", "list"]
    """`spans` and `sentences` ask for one question at a time, which small models can do; `list`
    asks for many pairs in one reply. `auto` is `list`, but for sequence-to-sequence models
    `spans`, or `sentences` if there is no `prompts.span`."""
    questions: PositiveInt
    """Each sentence gets this many questions, before duplicates and unsupported pairs go."""
    rewrites: NonNegativeInt
    temperature: PositiveFloat
    top_p: float = Field(gt=0, le=1)
    prompts: Prompts
    span_questions: PositiveInt = 4
    """Takes the place of `questions` in the method `spans`."""
    min_span_letters: NonNegativeInt = 0
    """A span that is one word in lower case gets questions only if it is at least this long."""
    max_pairs: PositiveInt | None = None
    probes: NonNegativeInt = 0
    """Each passage keeps this many pairs out of training, to test its adapter with."""
    varied: bool = False
    """Adds how-to, why, yes or no, list, comparison, summary and keyword questions, whose answers
    are whole segments or, from an instruction model, its own words. It also filters junk."""
    passage_pairs: PositiveInt | None = None
    """Has the method `list` ask for about this many pairs a passage, in rounds, and check them by
    meaning. It then ignores `questions` and `varied`."""
    judge: str | None = None
    """Names a small local model that vetoes those pairs' misplaced numbers, names, yes and no."""
    judge_revision: str | None = None
    extra_body: Annotated[str | None, BeforeValidator(_request_fields)] = None
    """Adds the fields of this JSON object to each request to the endpoint. Null leaves one out."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.method == "spans" and self.prompts.span is None:
            raise ValueError("the method spans needs augment.prompts.span")
        if self.extra_body and not self.endpoint:
            raise ValueError("augment.extra_body needs augment.endpoint; unset it, or set both")
        return self


class Train(Section):
    rank: PositiveInt
    alpha: PositiveFloat
    learning_rate: PositiveFloat
    """Adam starts the first round at this rate, which falls linearly to zero in each round."""
    batch_size: PositiveInt
    """One step of one adapter takes this many pairs."""
    passes: PositiveInt
    """The first round has this many epochs. Later rounds have half as many, at half the rate."""
    target_recall: Share
    """An adapter is done after the first round that leaves it answering this share of its pairs."""
    max_rounds: PositiveInt
    seed: NonNegativeInt
    """Seeds the initial A matrices, which all adapters share."""
    method: Literal["dense", "paper"] = "dense"
    """`paper` has the published samples, loss and optimizer, at a constant rate."""
    warmup: bool = True
    """Says whether to build on the store's latest warm-up, if it has one."""
    recite: bool = False
    """Teaches an adapter which segment of the passage answers each question, and to recite it."""
    vary_questions: bool = False
    """Words each question anew in each epoch. Adapters that recite don't."""
    group_by_prefix: bool = False
    """Batches the questions that begin alike, whose common tokens are computed once."""
    momentum: float = Field(default=0.9, ge=0, lt=1)
    """Sets Adam's beta1. Like `fitted` and the rounds, it isn't for the scope `corpus`."""
    fitted: float | None = Field(default=None, gt=0, lt=1)
    """A sample whose answer gets this probability sits out an epoch, and more if it does again."""
    teacher: Literal["base", "augmenter"] | None = None
    """Distils from this model as it reads the passage. It must have the base's vocabulary."""

    scope: Literal["passage", "document", "corpus"] = "passage"
    """Says how much text one adapter learns."""
    document_passages: PositiveInt = 16
    """In the scope `document`, a longer one is cut at its sections, and gets several adapters."""
    data: Literal["pairs", "text"] = "pairs"
    """`pairs` trains on the pairs and the text. `text` takes the text and its rewrites alone."""

    @property
    def recites(self) -> bool:
        """Says whether adapters recite. One of several passages can't: labels are per passage."""
        is_plain = (self.method, self.scope, self.data) == ("dense", "passage", "pairs")
        return self.recite and is_plain

    def rank_for(self, passages: int) -> int:
        """Returns `rank` for one passage, and twice as much for each fourfold, up to a limit."""
        doublings = math.ceil(math.log2(passages) / 2)
        return self.rank << min(doublings, MAX_RANK_DOUBLINGS)


AskRole = Literal[
    "reader", "segment_ranker", "second_reader", "generative_reader",
    "reranker", "entailment_judge", "paraphrase_judge",
]  # fmt: skip
DEFAULT_READER = "deepset/tinyroberta-squad2"
"""The model of the mode `reader` in a store that names none."""
FITTED = {
    DEFAULT_READER: "12b287c9df677e28b07f0a023850dba68c997dbf",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "233902d25c440f23af6f7d6e94d2946bac0bee0a",
    "google/flan-t5-base": "7bcac572ce56db69c1ea7c8af255c5d7c9672fc2",
    "google/flan-t5-large": "0613663d0d48ea86ba8cb3d7a44f0f65dc596a2a",
    "cross-encoder/nli-MiniLM2-L6-H768": "b95119ce93d3e065de6214e38cd4a97b0f2f2c6d",
}
"""The confidence and the judges' thresholds hold for these commits of the default models."""


class Ask(Section):
    """Holds the defaults for questions to the store. No key depends on these."""

    retriever: Literal["hybrid", "dense", "bm25"] = "dense"
    reranker: str | None = None
    """Names a cross-encoder or its folder, to rerank the retriever's best passages."""
    k: PositiveInt | None = None
    compose: Rule | None = None
    """Chooses how adapters are composed. Unset, this and `k` are lorakiln's defaults."""
    combine_strength: Share = 1
    """Multiplies the adapters where the prompt has their passages too."""
    min_relevance: Share = 0.18
    """`auto` abstains if no passage has this hybrid score, less luck. At 0 it always tries."""
    min_probe_recall: Share = 0.25
    """`auto` trusts no adapter that answers a smaller share of its probes."""
    reader: str | None = None
    """Names an extractive question-answering model. `auto` reads with it where adapters are unsure.
    Unset, the base model reads."""
    segment_ranker: str = "cross-encoder/ms-marco-MiniLM-L6-v2"
    """Names the cross-encoder with which the reader chooses the segments of a long answer."""
    second_reader: str | None = None
    """Names a sequence-to-sequence model that rereads, and verifies each answer."""
    generative_reader: str | None = None
    """Names a local instruction model that writes answers from the text, if no endpoint does."""
    endpoint: Url = None
    endpoint_model: str | None = None
    """Names the model at the OpenAI-compatible `endpoint` that writes answers from the text."""
    adapter_endpoint: Url = None
    """Names a vLLM server that has the store's adapters, and decodes under them."""
    min_confidence: Share = 0.6
    """With a reader, an answer needs this confidence to be `supported`."""
    min_adapter_confidence: Share = 0.92
    """With a reader, an adapter's own words need this to be `supported`, and kept by `auto`."""
    max_tokens: PositiveInt = DEFAULT_MAX_TOKENS
    """An answer has at most this many tokens, unless the question sets another limit."""
    trigger: Trigger = "bridge"
    max_hops: PositiveInt = 3
    """A question retrieves at most this often. At 1, `auto` never retrieves again."""
    paraphrase_judge: str | None = "google/flan-t5-base"
    entailment_judge: str | None = "cross-encoder/nli-MiniLM2-L6-H768"
    """The two judges, a seq2seq and an NLI model, recognise a corrected question's rewordings."""
    reader_revision: str | None = None
    segment_ranker_revision: str | None = None
    second_reader_revision: str | None = None
    generative_reader_revision: str | None = None
    reranker_revision: str | None = None
    entailment_judge_revision: str | None = None
    paraphrase_judge_revision: str | None = None
    """A revision is a commit, branch or tag. Unset, it is the fitted one, or what a bake finds."""

    def model(self, role: AskRole) -> Model:
        name = getattr(self, role) or DEFAULT_READER
        return Model(model=name, revision=getattr(self, f"{role}_revision") or FITTED.get(name))

    @model_validator(mode="after")
    def _has_fitted_revisions(self) -> Self:
        """Fills in the fitted revisions, so that a record without them equals one with them."""
        for role in get_args(AskRole):
            if getattr(self, role):
                vars(self)[f"{role}_revision"] = self.model(role).revision
        return self

    @model_validator(mode="after")
    def _names_its_model(self) -> Self:
        if self.endpoint and not (self.endpoint_model and self.reader):
            raise ValueError("an endpoint needs ask.endpoint_model, and ask.reader to check it")
        if self.generative_reader and not self.reader:
            raise ValueError("ask.generative_reader needs ask.reader to check it")
        return self


class Recipe(Section):
    chunking: Chunking
    base: Model
    augment: Augment
    train: Train
    embed: Embed
    ask: Ask = Ask()
    source: Reading = Reading()

    @model_validator(mode="after")
    def _can_be_trained(self) -> Self:
        train = self.train
        if train.teacher == "augmenter" and self.augment.endpoint:
            raise ValueError("train.teacher needs an augmenter's weights, not an endpoint")
        if train.teacher and train.method == "paper":
            raise ValueError("train.teacher doesn't go with train.method paper")
        if train.teacher and (train.scope == "corpus" or train.data == "text"):
            raise ValueError("train.teacher doesn't go with the scope corpus, or train.data text")
        if train.method == "paper" and (train.scope != "passage" or train.data != "pairs"):
            raise ValueError("train.method paper takes no other train.scope or train.data")
        return self


def _placeable(amount: float) -> float:
    if amount > 1 and amount % 1:
        raise ValueError("Ray takes a whole number, or a fraction below 1")
    return amount


class PoolSize(Section):
    """Sizes a stage's pool of actors. What is unset follows from the cluster's nodes."""

    cpus: Annotated[float, Field(ge=0.001), AfterValidator(_placeable)] | None = None
    gpus: Annotated[float, Field(ge=0), AfterValidator(_placeable)] | None = None
    """`cpus` and `gpus` are for each actor."""
    min_actors: PositiveInt = 1
    max_actors: PositiveInt | None = None

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.max_actors and self.max_actors < self.min_actors:
            raise ValueError("max_actors is below min_actors")
        return self


class Resources(Section):
    ray_address: str | None = None
    """Names the cluster to run on. Unset, it is RAY_ADDRESS, and without that Ray is embedded."""
    actors: PositiveInt | None = None
    """Each stage has this many actors. Unset, there is one per GPU, or else one per 8 CPUs."""
    augment: PoolSize = PoolSize()
    train: PoolSize = PoolSize()
    precision: Precision = "auto"
    """`auto` is bfloat16 where that is native, with int8 products on most x86 CPUs."""
    augment_backend: Literal["auto", "transformers", "vllm"] = "auto"
    """Runs an augmenter that has no endpoint. `auto` is vLLM on a GPU, if it is installed."""
    shard_size: PositiveInt | None = None
    """An actor takes at most this many passages at a time. Unset, it follows from the device."""
    tokens_per_pass: PositiveInt | None = None
    """One training pass packs this many tokens. Unset, it follows from the device."""
    compile: bool = True
    """On a GPU, a long bake compiles its training passes, where that agrees and is faster."""
    generation_batch: PositiveInt | None = None
    """A local augmenter generates this many texts at once. Unset, it follows from the device."""
    requests: PositiveInt | None = None
    """An actor has this many requests in flight at the endpoint. Unset, the number adapts."""
    request_timeout: PositiveFloat = 120
    request_retries: NonNegativeInt = 5
    failure_budget: Share = 0.1
    """The share of documents, and of passages, that may fail. Above 0, five may always fail."""
    publish_every: Annotated[float, BeforeValidator(to_seconds)] = 1800
    """A long bake commits what is ready at this interval, in seconds."""

    @property
    def cluster(self) -> str | None:
        address = self.ray_address or os.environ.get("RAY_ADDRESS")
        return None if address in ("", "local") else address


class WarmupRecipe(Section):
    """Holds the settings of `lorakiln warmup`. A store's recipe has its result, not these."""

    rank: PositiveInt = 4
    alpha: PositiveFloat = 16.0
    learning_rate: PositiveFloat = 0.0005
    batch_size: PositiveInt = 8
    """One step takes this many questions, over all workers."""
    passes: PositiveInt = 1


class Config(Recipe):
    warmup: WarmupRecipe = WarmupRecipe()
    resources: Resources = Resources()

    @property
    def recipe(self) -> Recipe:
        return Recipe(**{name: getattr(self, name) for name in Recipe.model_fields})
