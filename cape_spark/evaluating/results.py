"""From a split's merged outcomes to trials, chosen parameters and the rows of the `metrics` table."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cape_spark.evaluating.methods import BACKBONE, Method
from cape_spark.evaluating.metrics import ALL, HEAD, TAIL, Metric, main_measure, measures_for, metric_rows
from cape_spark.evaluating.outcomes import Outcomes, Variant
from cape_spark.evaluating.tuning import Trial
from cape_spark.ranking.exposure import exposure_rows, share
from cape_spark.ranking.inputs import Inputs


def every_variant(methods: Mapping[str, Method]) -> list[Variant]:
    return [Variant(name, parameters) for name, method in methods.items() for parameters in method.grid]


def trials_of(validation: Outcomes, variants: Sequence[Variant], top_k: int) -> dict[str, list[Trial]]:
    targets = validation["sizes"][1]
    hits = validation["own"][:, 0, :, measures_for(top_k).index(main_measure(top_k))]
    trials = defaultdict(list)
    for (name, parameters), row in zip(variants, hits, strict=True):
        trials[name].append(Trial(parameters, *(share(row[part], targets[part]) for part in (ALL, TAIL, HEAD))))
    return dict(trials)


def choose_all(methods: Mapping[str, Method], trials: Mapping[str, Sequence[Trial]]) -> dict[str, Trial]:
    backbone = trials[BACKBONE][0] if BACKBONE in trials else None
    return {name: methods[name].rule(grid, backbone) for name, grid in trials.items()}


def gain_name(reference: str) -> str:
    """What ends the name of a metric's gain over this method."""
    return "_gain" if reference == BACKBONE else f"_gain_over_{reference}"


def accuracy_metrics(
    split: str, outcomes: Outcomes, variants: Sequence[Variant], chosen: Sequence[Variant], top_k: int
) -> Iterator[Metric]:
    """The rows of the `chosen` among the `variants` that the outcomes hold."""
    references = [name.removeprefix("over/") for name in outcomes if name.startswith("over/")]
    for variant in chosen:
        number = variants.index(variant)
        paired = {gain_name(name): outcomes[f"over/{name}"][number] for name in references if name != variant.method}
        yield from metric_rows(split, variant.method, top_k, outcomes["sizes"], outcomes["own"][number], paired)


def exposure_metrics(
    inputs: Inputs, outcomes: Outcomes, methods: Mapping[str, Method], variants: Sequence[Variant]
) -> list[Metric]:
    """Coverage, Gini and each segment's share of the lists. They are facts about these lists, and have no interval."""
    runs = defaultdict(list)
    for name, exposure in outcomes.items():
        if name.startswith("exposure/"):
            method, parameters = variants[int(name.split("/")[1])]
            allowed, counts = methods[method].recipe(parameters).allowed(inputs), np.zeros(len(inputs.eligible), int)
            counts[exposure[0]] = exposure[1]
            for row in exposure_rows(method, counts, inputs.tables.head_size, allowed):
                runs[row.method, row.segment, row.metric].append(row.value)
    return [Metric("test", *key, inputs.settings.top_k, float(np.mean(run)), None, None) for key, run in runs.items()]
