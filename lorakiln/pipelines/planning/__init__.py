"""Works out what a bake must do, and what that will cost. `make_plan` is the one way in."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from lorakiln.corpus.scan import Corpus
from lorakiln.pipelines.baseline import Baseline
from lorakiln.pipelines.options import BakeOptions
from lorakiln.pipelines.planning.additions import Additions, inherit
from lorakiln.pipelines.planning.forecast import make_forecast
from lorakiln.pipelines.planning.layout import Layout
from lorakiln.pipelines.planning.losses import Losses
from lorakiln.pipelines.planning.provenance import Provenance
from lorakiln.pipelines.planning.workload import Workload
from lorakiln.schemas.results import Forecast
from lorakiln.schemas.work import StageContext
from lorakiln.store.sources import SourceMap


@dataclass(frozen=True)
class Plan:
    layout: Layout
    work: Workload
    additions: Additions
    sources: SourceMap
    forecast: Forecast


def make_plan(
    baseline: Baseline,
    corpus: Corpus,
    context: StageContext,
    options: BakeOptions,
    warn: Callable[[Iterable[str]], None],
) -> Plan:
    """Compares the corpus with the last snapshot. It raises if too much would be removed."""
    layout, provenance = Layout(baseline, corpus, context, options), Provenance(baseline, corpus)
    warn([*corpus.held_back, *layout.imports.problems])
    if not options.allow_mass_delete:
        Losses(baseline, corpus, layout, provenance).check(options.source_names)
    work, additions = Workload(baseline, layout, options), inherit(baseline, layout)
    warn(additions.problems)
    forecast = make_forecast(baseline, layout, work)
    seals = provenance.seals(layout.versions, context.config)
    sources = provenance.next_map(layout.changes.unread()).model_copy(update={"tables": seals})
    return Plan(layout, work, additions, sources, forecast)
