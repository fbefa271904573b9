"""The largest B or budget whose clips fit in some GPU hours."""

import bisect
from collections.abc import Sequence

from gen2balance.config import MAX_B
from gen2balance.data.groups import fill
from gen2balance.errors import UserError
from gen2balance.planning.cost import by_collection, prompts_for
from gen2balance.planning.experiments import Experiments
from gen2balance.planning.plan import make_plan
from gen2balance.planning.selection import missing_clips, with_spares


def largest_fill(experiments: Experiments, hours: float) -> int:
    """For one fill of every class."""
    settings = experiments.settings
    counts = experiments.workspace.manifest.all_counts
    ((collection, sources),) = by_collection(own.source for own in experiments.selector.fill(settings).values()).items()
    if collection.is_pool:
        return max(counts[source.name] + len(source.pool) for source in sources)
    prices = experiments.prices
    if not prices.speed(collection).seconds:
        raise UserError("This generator takes no GPU time that is known, so hours do not limit B.")
    made_places = {}
    for source in sources:
        reach = len(source.clip_dir.listed()) + prompts_for(sorted(source.made))
        made_places[source] = [place for place, clip in enumerate(source.first(reach)) if clip in source.made]

    def spent(target: int) -> float:
        lacking = fill(counts, target, settings.fill.classes)
        taken = {source: with_spares(lacking[source.name], settings) for source in sources}
        missing = [count - bisect.bisect_left(made_places[source], count) for source, count in taken.items()]
        return prices.dealing(collection).seconds(missing)

    return bisect.bisect_right(range(MAX_B + 1), hours * 3600, key=spent) - 1


def _largest_budget(experiments: Experiments, hours: float) -> Experiments:
    def at(budget: int) -> Experiments:
        return Experiments(experiments.workspace.with_settings({"fill.budget": budget}), experiments.machine)

    def spent(budget: int) -> float:
        other = at(budget)
        most = other.selector.fill(other.settings, experiments.lacking, at_most=True)
        return experiments.prices.bill(missing_clips(most.values())).gpu_hours

    fitting = bisect.bisect_right(range(1, max(2, sum(experiments.lacking.values()) + 1)), hours, key=spent)
    if not fitting:
        raise UserError(f"Not one clip fits in {hours:g} GPU hours.")
    return at(fitting)


def within(experiments: Experiments, targets: Sequence[str], hours: float) -> Experiments:
    """The workspace at the largest B, or budget if it has one, at which these targets fit. Some need several fills."""

    def at(target: int) -> Experiments:
        return Experiments(experiments.workspace.with_settings({"B": target}), experiments.machine)

    def spent(target: int) -> float:
        return make_plan(at(target), targets).bill.gpu_hours

    if not hours >= 0:
        raise UserError("--hours must be zero or more.")
    if experiments.settings.fill.budget:
        return _largest_budget(experiments, hours)
    largest = largest_fill(experiments, hours)
    if spent(largest) <= hours:
        return at(largest)
    # Below these, a study has no class to fill.
    smaller = range(min(experiments.workspace.manifest.counts.values()) + 1, largest)
    fitting = bisect.bisect_right(smaller, hours, key=spent)
    if not fitting:
        raise UserError(f"No B fits {', '.join(targets)} in {hours:g} GPU hours.")
    return at(smaller[fitting - 1])
