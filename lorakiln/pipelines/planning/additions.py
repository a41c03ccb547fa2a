"""Says what a bake keeps of what it never makes: corrections, a query encoder and a retrofit."""

from contextlib import suppress
from dataclasses import dataclass, replace

from lorakiln.pipelines.baseline import Baseline
from lorakiln.pipelines.planning.layout import Layout
from lorakiln.pipelines.planning.renames import followed
from lorakiln.schemas.errors import DamagedError
from lorakiln.schemas.records import File, StoredCorrection
from lorakiln.store.store import Store


@dataclass(frozen=True)
class Additions:
    corrections: list[StoredCorrection]
    query_encoder: File | None
    retrofit: File | None
    problems: list[str]
    are_changed: bool = False
    """Says whether a correction differs from the last snapshot's, so that a commit is due."""


def inherit(baseline: Baseline, layout: Layout) -> Additions:
    store, models = baseline.store, layout.context.fingerprints
    if not (last := baseline.snapshot):
        return Additions([], None, None, [])
    problems, table, encoder = [], last.corrections, last.query_encoder
    if table and table.uri in baseline.damaged:
        whole = (s for s in reversed(baseline.history) if _is_whole(store, s.corrections))
        earlier = next(whole, None)
        table = earlier.corrections if earlier else None
        fate = f"are as they were in snapshot {earlier.number}" if earlier else "are lost"
        problems.append(
            f"the list of corrections is damaged, so they {fate}; see `correct --list`, and make "
            "the later changes again"
        )
    prompt = layout.context.config.embed.query_prompt
    is_foreign = (last.fingerprints.embed, last.recipe.embed.query_prompt) != (models.embed, prompt)
    if encoder and (encoder.uri in baseline.damaged or is_foreign):
        why = "is damaged" if encoder.uri in baseline.damaged else "is for another embedder"
        problems.append(f"the tuned query encoder {why}, and is dropped; run tune-retriever again")
        encoder = None
    retrofit = last.retrofit
    if retrofit and (retrofit.uri in baseline.damaged or last.fingerprints.base != models.base):
        why = "is damaged" if retrofit.uri in baseline.damaged else "is for another base"
        problems.append(f"the retrofit {why}, and is dropped; run retrofit again")
        retrofit = None

    stored = store.corrections.read(table)
    corrections, lost = list(followed(stored, baseline, layout)), 0
    named = {each.document for each in corrections if each.document}
    versions = {id: version.hash for id in named if (version := layout.versions.get(id))}
    for n, each in enumerate(corrections):
        if each.adapter and (each.adapter.uri in baseline.damaged or each.base != models.warmed_up):
            corrections[n], lost = replace(each, adapter=None), lost + 1
        # A document that is in neither lies in a part that this bake leaves as it is.
        is_concerned = each.document in versions or (each.document or "") in baseline.documents
        if is_concerned and (stale := each.staleness(versions)):
            problems.append(
                f"{each.id} is in doubt, since {each.document} was {stale} after it was made; "
                "give it again to confirm it, or remove it"
            )
    if lost:
        problems.append(
            f"{lost} corrections have lost their adapters, and are given as text until the next "
            "`lorakiln correct` trains them"
        )
    return Additions(corrections, encoder, retrofit, problems, corrections != stored)


def _is_whole(store: Store, table: File | None) -> bool:
    with suppress(DamagedError):
        store.corrections.read(table)
        return True
    return False
