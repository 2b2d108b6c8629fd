"""The report of `evaluate`: the verdict, the methods, the funnel, the trade-off and the deciles."""

from collections.abc import Mapping, Sequence

from cape_spark.evaluating.funnel import RECOVERY_DEPTH, Diagnosis
from cape_spark.evaluating.methods import BACKBONE, Method
from cape_spark.evaluating.metrics import DECILES, Metric, main_cutoff
from cape_spark.evaluating.results import gain_name
from cape_spark.evaluating.tuning import Trial
from cape_spark.evaluating.verdict import Verdict
from cape_spark.ranking.exposure import share
from cape_spark.ranking.rankers.ranker import Parameters
from cape_spark.report.charts import Series, line_chart
from cape_spark.report.page import Bar, PageSection, PageTable, percent, render
from cape_spark.settings.lists import RANKERS

_MOST_LABELS = 5


class EvaluationReport:
    def __init__(
        self,
        verdict: Verdict,
        ranker: str,
        methods: Mapping[str, Method],
        trials: Mapping[str, Sequence[Trial]],
        best: Mapping[str, Trial],
        metrics: Sequence[Metric],
        diagnosis: Diagnosis | None,
        top_k: int,
    ):
        """`ranker` names the method that `recommend` is set to."""
        self._verdict, self._ranker, self._methods, self._trials, self._best = verdict, ranker, methods, trials, best
        self._diagnosis, self._top_k, self._k = diagnosis, top_k, main_cutoff(top_k)
        self._test = {(row.method, row.segment, row.metric, row.k): row for row in metrics if row.split == "test"}
        self._drawn = [name for name in dict.fromkeys([verdict.method, ranker, *RANKERS]) if name in methods]
        self._reference = BACKBONE if BACKBONE in methods else verdict.baseline

    def render(self, facts: Mapping[str, object], notes: Sequence[str]) -> str:
        funnel = [self._funnel(self._diagnosis)] if self._diagnosis else []
        sections = [self._method_table(), *funnel, self._trade_off(), self._deciles()]
        return render("cape evaluate", self._verdict.headline, "\n".join(self._verdict.reasons), sections, facts, notes)

    def effect(self) -> str:
        """What the ranker does to the test hit rates, in a sentence."""
        changes = [
            f"{name} HR@{self._k} from {percent(before.value, 2)} to {percent(after.value, 2)}"
            for segment, name in (("tail", "tail"), ("all", "overall"))
            if (before := self._hit_rate("backbone", segment)) and (after := self._hit_rate(self._ranker, segment))
        ]
        return f"On the test split, {self._ranker} takes {' and '.join(changes)}."

    def _hit_rate(self, method: str, segment: str) -> Metric | None:
        return self._test.get((method, segment, "hit_rate", self._k))

    def _funnel(self, diagnosis: Diagnosis) -> PageSection:
        funnel, ranker = diagnosis.funnel, self._ranker

        def bar(label: str, count: float, marked: bool = False) -> Bar:
            part = share(count, funnel.tail)
            return Bar(label, part, f"{count:,.0f} ({percent(part)})", marked)

        bars = [bar("Tail targets", funnel.tail)]
        left = funnel.tail - funnel.barred
        if funnel.barred:
            bars.append(bar("Not seen, recommendable, and with a usable history", left))
        for level, pruned in enumerate(diagnosis.pruned_by_level[:-1], 1):
            left -= pruned
            bars.append(bar(f"Still in the beam after code {level}", left))
        bars += [bar("In the final beam", funnel.in_beam), bar(f"In the backbone's top {self._k}", funnel.listed)]
        if listed := self._hit_rate(ranker, "tail"):
            in_pool = self._test[ranker, "tail", "in_pool", None]
            bars.append(bar(f"In the pool of {ranker}", in_pool.value * funnel.tail, marked=True))
            bars.append(bar(f"In the top {self._k} of {ranker}", listed.value * funnel.tail, marked=True))
        text = (
            f"{percent(share(funnel.tail, funnel.targets))} of the {funnel.targets:,} test targets are tail items, and "
            f"{percent(share(funnel.repeats, funnel.targets))} are repeats. "
            f"{percent(share(*diagnosis.shared_first_codes))} of tail items share their first code with a head "
            f"item. Of the {funnel.pruned:,} pruned tail targets, {percent(share(funnel.recovered, funnel.pruned))} "
            "are among their user's "
            f"{RECOVERY_DEPTH} best tail items by co-occurrence."
        )
        return PageSection(
            f"The backbone's tail. {diagnosis.verdict()}", f"{diagnosis.reason()} {self.effect()} {text}", bars
        )

    def _trade_off(self) -> PageSection:
        reference = self._best[self._reference]
        series = [Series(self._reference, [reference.hit_rate], [reference.tail_hit_rate])]
        for name in self._drawn:
            best, fields = self._best[name], self._best[name].parameters._fields
            knob = "tail_bonus" if "tail_bonus" in fields else fields[0]
            fixed = {knob: getattr(best.parameters, knob)}
            line = [trial for trial in self._trials[name] if trial.parameters._replace(**fixed) == best.parameters]
            every = -(-len(line) // _MOST_LABELS)
            labels = [f"{getattr(own.parameters, knob):g}" * (n % every == 0) for n, own in enumerate(line)]
            hits, tail_hits = [trial.hit_rate for trial in line], [trial.tail_hit_rate for trial in line]
            series.append(Series(f"{name}, by {knob}", hits, tail_hits, labels=labels, chosen=line.index(best)))
        chart = line_chart(series, f"Overall HR@{self._k}", f"Tail HR@{self._k}", x_mark=reference.hit_rate)
        text = f"On the validation split. A ring marks each choice, and the dashed line is {self._reference}."
        return PageSection("What tuning trades", text, chart=chart)

    def _method_table(self) -> PageSection:
        k, gain = self._k, f"hit_rate{gain_name(self._reference)}"
        columns = {
            f"HR@{k}": ("all", "hit_rate", k),
            "Gain": ("all", gain, k),
            f"Tail HR@{k}": ("tail", "hit_rate", k),
            "Tail gain": ("tail", gain, k),
            f"Head HR@{k}": ("head", "hit_rate", k),
            f"NDCG@{k}": ("all", "ndcg", k),
            (by_semantic_id := f"HR@{k}\nby semantic ID"): ("all", "semantic_hit_rate", k),
            "Coverage": ("all", "coverage", self._top_k),
        }
        if BACKBONE not in self._methods:
            del columns[by_semantic_id]
        rows = [
            [
                f"{name}\n{method.about}",
                *(_metric_cell(self._test.get((name, *key))) for key in columns.values()),
                _parameters_cell(self._best[name].parameters) if len(method.grid) > 1 else "",
            ]
            for name, method in self._methods.items()
        ]
        text = f"On the test split, in percent, with 95% intervals. Gains are over {self._reference}, paired by user."
        table = PageTable(
            ["Method", *columns, "Chosen"], rows, marked=[list(self._methods).index(self._verdict.method)]
        )
        return PageSection("Methods", text, table=table)

    def _deciles(self) -> PageSection:
        series = []
        for name in dict.fromkeys([self._reference, *self._drawn, self._verdict.baseline]):
            found = {n: row for n, decile in enumerate(DECILES, 1) if (row := self._hit_rate(name, decile))}
            values, lows, highs = zip(*(row[-3:] for row in found.values()), strict=True)
            series.append(Series(name, list(found), values, lows, highs))
        chart = line_chart(series, "The item's decile (1 is most popular)", f"HR@{self._k}", range(1, 11))
        return PageSection("Hit rate by popularity", "On the test split, with 95% intervals.", chart=chart)


def _parameters_cell(parameters: Parameters) -> str:
    first, *others = (
        value if isinstance(value, str) else f"{key.removesuffix('_bonus').replace('_', ' ')} {value:g}"
        for place, (key, value) in enumerate(parameters._asdict().items())
        if value or not place
    )
    return f"{first}\n{', '.join(others)}"


def _metric_cell(row: Metric | None) -> str:
    if row is None:
        return ""
    form = "+.2f" if "_gain" in row.metric else ".2f"
    if row.low is None or row.high is None or row.segment == "head" or not row.metric.startswith("hit_rate"):
        return f"{100 * row.value:{form}}"
    return f"{100 * row.value:{form}}\n{100 * row.low:{form}} to {100 * row.high:{form}}"
