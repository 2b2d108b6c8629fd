"""From a split's merged outcomes to trials, chosen weights and the rows of the `metrics` table."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cape_spark.evaluating.methods import Method
from cape_spark.evaluating.metrics import ALL, TAIL, Metric, main_measure, measures_for, metric_rows
from cape_spark.evaluating.outcomes import Outcomes, Variant
from cape_spark.evaluating.tuning import Trial, choose
from cape_spark.ranking.exposure import exposure_rows, share


def every_variant(methods: Mapping[str, Method]) -> list[Variant]:
    return [Variant(name, weights) for name, method in methods.items() for weights in method.grid]


def trials_of(validation: Outcomes, variants: Sequence[Variant], top_k: int) -> dict[str, list[Trial]]:
    requests = validation["sizes"][1]
    hits = validation["own"][:, 0, :, measures_for(top_k).index(main_measure(top_k))]
    trials = defaultdict(list)
    for (name, weights), row in zip(variants, hits, strict=True):
        trials[name].append(Trial(weights, share(row[ALL], requests[ALL]), share(row[TAIL], requests[TAIL])))
    return dict(trials)


def chosen_variants(trials: Mapping[str, Sequence[Trial]]) -> list[Variant]:
    floor = trials["backbone"][0].hit_rate
    return [Variant(name, choose(grid, floor).weights) for name, grid in trials.items()]


def accuracy_metrics(
    split: str, outcomes: Outcomes, variants: Sequence[Variant], chosen: Sequence[Variant], top_k: int
) -> Iterator[Metric]:
    """The rows of the `chosen` among the `variants` that the outcomes hold."""
    for variant in chosen:
        number = variants.index(variant)
        paired = None if variant.method == "backbone" else outcomes["paired"][number]
        yield from metric_rows(split, variant.method, top_k, outcomes["sizes"], outcomes["own"][number], paired)


def exposure_metrics(
    split: str, outcomes: Outcomes, variants: Sequence[Variant], top_k: int, head_size: int, recommendable: np.ndarray
) -> list[Metric]:
    """Coverage, Gini and each segment's share of the lists. They are facts about these lists, and have no interval."""
    runs = defaultdict(list)
    for name, exposure in outcomes.items():
        if name.startswith("exposure/"):
            counts = np.zeros(len(recommendable), np.int64)
            counts[exposure[0]] = exposure[1]
            for row in exposure_rows(variants[int(name.split("/")[1])].method, counts, head_size, recommendable):
                runs[row.method, row.segment, row.metric].append(row.value)
    return [Metric(split, *key, top_k, float(np.mean(values)), None, None) for key, values in runs.items()]
