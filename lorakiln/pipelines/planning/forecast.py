"""Says why a plan does what it does, and about how long it will take."""

from collections import Counter
from collections.abc import Iterable, Iterator
from statistics import fmean

from lorakiln.pipelines.planning.baseline import Baseline
from lorakiln.pipelines.planning.estimate import augment_pace, train_pace
from lorakiln.pipelines.planning.plan import Plan
from lorakiln.schemas.keys import Keys
from lorakiln.schemas.results import DocumentChange, Forecast, Reason, SettingChange
from lorakiln.schemas.settings import flatten
from lorakiln.schemas.snapshot import Pace, Snapshot
from lorakiln.schemas.work import StageContext

LISTED_DOCUMENTS = 1000
START_SECONDS = 14.0
_USUAL_CHARACTERS = 700
_UNHASHED = (
    "source.include",
    "source.exclude",
    "source.never_bake",
    "source.metadata_columns",
    "augment.endpoint",
)
_BY_OLD_STATE: dict[str | None, Reason] = {
    "baked": "damaged",
    "unbaked": "unbaked",
    "failed": "retried",
    None: "settings",
}


def forecast(baseline: Baseline, plan: Plan, context: StageContext, up_to_date: bool) -> Forecast:
    previous = baseline.snapshot
    settings = list(_setting_changes(previous, context)) if previous else []
    documents = sorted(_document_changes(baseline, plan), key=lambda c: (-c.trained, c.document))
    pace, seconds = _pace_that_holds(previous, settings), 0.0
    if plan.augment:
        seconds += (pace.augment or augment_pace(context.config)) * kilocharacters(
            plan, plan.augment
        )
    if plan.train:
        seconds += (pace.train or train_pace(context.config)) * kilocharacters(plan, plan.train)
    retrains = any("train" in change.redoes for change in settings)
    at_stake = min(previous.baked if previous else 0, len(plan.adapters) + plan.lacking)
    return Forecast(
        up_to_date=up_to_date,
        documents=documents[:LISTED_DOCUMENTS],
        settings=settings,
        needs_allow_retrain=retrains and 2 * len(plan.adapters) < at_stake,
        seconds=0 if up_to_date else round(START_SECONDS + seconds),
        measured=pace.train is not None and not (plan.augment and pace.augment is None),
    )


def _pace_that_holds(previous: Snapshot | None, settings: list[SettingChange]) -> Pace:
    """Returns the measured pace of the stages whose recipe and model are unchanged."""
    if previous is None:
        return Pace()
    changes = (each for each in settings if not each.setting.startswith(("source.", "chunking.")))
    redone = {stage for change in changes for stage in change.redoes}
    pace = previous.pace
    return Pace(
        None if "augment" in redone else pace.augment, None if "train" in redone else pace.train
    )


def kilocharacters(plan: Plan, text_keys: Iterable[str]) -> float:
    """Sums the passages' lengths, in thousands. One that wasn't read counts as average."""
    known = plan.layout.characters
    usual = fmean(known.values()) if known else _USUAL_CHARACTERS
    return sum(known.get(key, usual) for key in text_keys) / 1000


def _setting_changes(previous: Snapshot, context: StageContext) -> Iterator[SettingChange]:
    old, new = Keys(previous.recipe, previous.fingerprints), context.keys
    augments = old.augmentation("") != new.augmentation("")
    trains = ["train"] * (old.adapter("") != new.adapter(""))
    redone = {
        "source": ["augment", "train", "embed"],
        "chunking": ["augment", "train", "embed"],
        "augment": ["augment", "train"] * augments,
        "base": trains,
        "train": trains,
        "warmup": trains,
        "embed": ["embed"] * (old.embedding("") != new.embedding("")),
    }
    recipes = (previous.recipe, context.config.recipe)
    before, after = (dict(flatten(recipe.model_dump(mode="json"))) for recipe in recipes)
    for role in ("base", "augment", "embed", "warmup"):
        names = (f"{role}.model", f"{role}.revision")
        if all(before.get(name) == after.get(name) for name in names):  # a folder's files changed
            before[f"{role}.fingerprint"] = getattr(previous.fingerprints, role)
            after[f"{role}.fingerprint"] = getattr(context.fingerprints, role)
    for name, value in after.items():
        if before[name] != value:
            stages = [] if name in _UNHASHED else redone.get(name.partition(".")[0], [])
            yield SettingChange(name, before[name], value, stages)


def _document_changes(baseline: Baseline, plan: Plan) -> Iterator[DocumentChange]:
    old, versions = baseline.documents, plan.layout.versions
    uncounted, trained = set(plan.train), Counter[str]()
    new_keys = {}
    for row in (row for rows in plan.layout.parts.values() for row in rows):
        if row.text_key in uncounted:
            uncounted.remove(row.text_key)
            trained[row.document] += 1
            new_keys[row.document] = row.adapter_key
    gone = {old[document][0].document_hash: document for document in old.keys() - versions.keys()}
    renamed = set()
    for document, version in versions.items():
        reason: Reason
        if document not in old:
            reason = "renamed" if version.hash in gone else "added"
            renamed.add(gone.pop(version.hash, None))
        elif version.differs_from(old[document][0]):
            reason = "changed"
        elif document not in trained:
            continue
        else:
            states = {row.adapter_key: row.state for row in old[document]}
            reason = _BY_OLD_STATE[states.get(new_keys[document])]
        yield DocumentChange(document, reason, trained[document])
    for document in old.keys() - versions.keys() - renamed:
        yield DocumentChange(document, "removed", 0)
