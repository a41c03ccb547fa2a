"""The mode `retro`: the base answers while it attends to the neighbours of each chunk."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from transformers import Cache, DynamicCache

from lorakiln.answering.candidate import Candidate
from lorakiln.answering.driver import Read, Steps
from lorakiln.answering.request import Query
from lorakiln.answering.snapshot import SnapshotView
from lorakiln.experiments.retro.chunks import CHUNK_TOKENS, chunk_query, closing_tokens
from lorakiln.experiments.retro.model import Chunk, RetroModel
from lorakiln.generation import sequence
from lorakiln.generation.request import GenerationResult
from lorakiln.models.prompts import reading_prompt
from lorakiln.schemas.errors import InputError
from lorakiln.schemas.records import File
from lorakiln.schemas.results import Usage


def retro(view: SnapshotView, query: Query) -> Steps:
    if not (file := view.snapshot.retrofit):
        raise InputError(
            "the mode retro needs a retrofit, and a key without a scope; run `lorakiln retrofit`, "
            "or ask in another mode"
        )
    if query.filter:
        raise InputError(
            "the retrofit has learned from the whole store, so the mode retro takes no filter; "
            "ask in another mode"
        )
    return (yield Read(_Retrofitted(view, file), query))


def load(view: SnapshotView, file: File) -> tuple[RetroModel, Tensor]:
    """Returns the model and its weights. After an erase, it has no neighbour from before."""
    fingerprint, runtime = view.snapshot.fingerprints.base, view.runtime

    def weights() -> Tensor:
        model.forget()
        return torch.tensor(view.store.encoders.read_retrofit(file), device=model.base.device)

    def base() -> RetroModel:
        return runtime.compute.run(partial(RetroModel, view.base.folder, fingerprint))

    model = runtime.models.get("retro", fingerprint, base)
    return model, runtime.models.get("retrofit", (file, view.tombstones), weights)


@dataclass(frozen=True)
class _Retrofitted:
    """Implements `Reader`."""

    view: SnapshotView
    file: File

    def read(self, queries: Sequence[Query], between_passes: Callable[[], None]) -> list[Candidate]:
        return [self._answer(query, between_passes) for query in queries]

    def _answer(self, query: Query, between_passes: Callable[[], None]) -> Candidate:
        view, (model, weights_lp) = self.view, load(self.view, self.file)
        chat, hits = model.chat, {hit.passage: hit for hit in query.hits}
        prompt = reading_prompt(chat, query.question, [], query.history)
        if (room := model.context_length - len(prompt)) < 1:
            cause = (
                f"the prompt has {len(prompt)} tokens, and there is room for {len(prompt) + room}"
            )
            return Candidate("", "unsupported", [], [], overflow=cause)
        limits = min(query.max_tokens, room), True, query.sampling
        seq, cache = sequence.Sequence(sequence.Prompt(prompt, [()], *limits), chat), DynamicCache()
        chunk = Chunk(len(prompt) - closing_tokens(chat), [passage.titled for passage in hits])
        while not seq.done:
            if len(seq.tokens) > chunk.end + CHUNK_TOKENS:
                words = chunk_query(chat, query.question, seq.tokens[:-1])
                found = view.retriever.find(words, query.k).hits
                chunk = Chunk(len(seq.tokens) - 1, [hit.passage.titled for hit in found])
                hits |= {hit.passage: hit for hit in found if hit.passage not in hits}
            view.runtime.compute.run(partial(_decode, model, weights_lp, seq, chunk, cache))
            between_passes()
        usage = Usage(len(prompt), len(seq.output_tokens))
        reply = GenerationResult(seq.text, [], usage, seq.truncated, logprob=seq.logprob)
        read = query.prompt(texts=[passage.titled for passage in hits])
        return Candidate.generated(replace(query, hits=[*hits.values()]), read, reply)


@torch.no_grad()
def _decode(
    model: RetroModel, weights_lp: Tensor, seq: sequence.Sequence, chunk: Chunk, cache: Cache
) -> None:
    count = len(seq.tokens) - seq.num_computed_tokens
    logits_11v = model.logits(weights_lp, [seq.tokens], [[chunk]], len(seq.tokens) - 1, cache)
    seq.advance(count, seq.choose(count, logits_11v.log_softmax(-1)).tolist())
