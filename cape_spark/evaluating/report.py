"""The report of `evaluate`: the verdict, the funnel, the trade-off, the methods and the deciles."""

from collections.abc import Mapping, Sequence

from cape_spark.evaluating.funnel import RECOVERY_DEPTH, Diagnosis
from cape_spark.evaluating.methods import Method
from cape_spark.evaluating.metrics import DECILES, Metric, main_cutoff
from cape_spark.evaluating.tuning import Parameters, Trial
from cape_spark.ranking.exposure import share
from cape_spark.report.charts import Series, line_chart
from cape_spark.report.page import Bar, PageSection, PageTable, percent, render


class EvaluationReport:
    def __init__(
        self,
        ranker: str,
        methods: Mapping[str, Method],
        trials: Mapping[str, Sequence[Trial]],
        chosen: Mapping[str, Parameters],
        metrics: Sequence[Metric],
        diagnosis: Diagnosis,
        top_k: int,
    ):
        """`ranker` names the method that `recommend` is set to."""
        self._ranker, self._methods, self._trials, self._chosen = ranker, methods, trials, chosen
        self._diagnosis, self._top_k, self._k = diagnosis, top_k, main_cutoff(top_k)
        self._test = {(row.method, row.segment, row.metric, row.k): row for row in metrics if row.split == "test"}
        self._drawn = [name for name in dict.fromkeys([ranker, "cape", "blend"]) if name in methods]

    def render(self, facts: Mapping[str, object], notes: Sequence[str]) -> str:
        sections = [self._funnel(), self._trade_off(), self._method_table(), self._deciles()]
        reason = f"{self._diagnosis.reason()} {self.effect()}"
        return render("cape evaluate", self._diagnosis.verdict(), reason, sections, facts, notes)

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

    def _funnel(self) -> PageSection:
        funnel, ranker = self._diagnosis.funnel, self._ranker

        def bar(label: str, count: float, marked: bool = False) -> Bar:
            part = share(count, funnel.tail)
            return Bar(label, part, f"{count:,.0f} ({percent(part)})", marked)

        bars = [bar("Tail targets", funnel.tail)]
        left = funnel.tail - funnel.barred
        if funnel.barred:
            bars.append(bar("Not seen, recommendable, and with a usable history", left))
        for level, pruned in enumerate(self._diagnosis.pruned_by_level[:-1], 1):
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
            f"{percent(share(*self._diagnosis.shared_first_codes))} of tail items share their first code with a head "
            f"item. Of the {funnel.pruned:,} pruned tail targets, {percent(share(funnel.recovered, funnel.pruned))} "
            "are among their user's "
            f"{RECOVERY_DEPTH} best tail items by co-occurrence."
        )
        return PageSection("Where tail targets are lost", text, bars)

    def _trade_off(self) -> PageSection:
        backbone = self._trials["backbone"][0]
        series = [Series("backbone", [backbone.hit_rate], [backbone.tail_hit_rate])]
        for name in self._drawn:
            chosen = self._chosen[name]
            knob = "tail_bonus" if self._methods[name].settings["ranker"] == "blend" else "weight"
            line = [
                trial
                for trial in self._trials[name]
                if trial.weights._replace(**{knob: getattr(chosen, knob)}) == chosen
            ]
            series.append(
                Series(
                    f"{name}, by {knob}",
                    [trial.hit_rate for trial in line],
                    [trial.tail_hit_rate for trial in line],
                    labels=[f"{getattr(trial.weights, knob):g}" for trial in line],
                    chosen=[trial.weights for trial in line].index(chosen),
                )
            )
        text = "On the validation split. The ring marks the choice: the highest point not left of the backbone's line."
        chart = line_chart(series, f"Overall HR@{self._k}", f"Tail HR@{self._k}", x_mark=backbone.hit_rate)
        return PageSection("What the weight trades", text, chart=chart)

    def _method_table(self) -> PageSection:
        k = self._k
        columns = {
            f"HR@{k}": ("all", "hit_rate", k),
            "Gain": ("all", "hit_rate_gain", k),
            f"Tail HR@{k}": ("tail", "hit_rate", k),
            "Tail gain": ("tail", "hit_rate_gain", k),
            f"Head HR@{k}": ("head", "hit_rate", k),
            f"NDCG@{k}": ("all", "ndcg", k),
            f"HR@{k}\nby semantic ID": ("all", "semantic_hit_rate", k),
            "Coverage": ("all", "coverage", self._top_k),
        }
        rows = [
            [
                f"{name}\n{method.about}",
                _weights_cell(self._chosen[name]) if len(method.grid) > 1 else "",
                *(_metric_cell(self._test.get((name, *key))) for key in columns.values()),
            ]
            for name, method in self._methods.items()
        ]
        text = "On the test split, in percent, with 95% intervals. Gains over the backbone are paired by user."
        table = PageTable(["Method", "Weight", *columns], rows, marked=[list(self._methods).index(self._ranker)])
        return PageSection("Methods", text, table=table)

    def _deciles(self) -> PageSection:
        series = []
        for name in ["backbone", *self._drawn]:
            found = {n: row for n, decile in enumerate(DECILES, 1) if (row := self._hit_rate(name, decile))}
            values, lows, highs = zip(*(row[-3:] for row in found.values()), strict=True)
            series.append(Series(name, list(found), values, lows, highs))
        chart = line_chart(series, "Decile of the target's item; 1 is the most popular", f"HR@{self._k}", range(1, 11))
        return PageSection("Hit rate by popularity", "On the test split, with 95% intervals.", chart=chart)


def _weights_cell(weights: Parameters) -> str:
    bonuses = {"tail": weights.tail_bonus, "repeat": weights.repeat_bonus}
    return f"{weights.weight:g}\n" + ", ".join(f"{name} {bonus:+g}" for name, bonus in bonuses.items() if bonus)


def _metric_cell(row: Metric | None) -> str:
    if row is None:
        return ""
    form = "+.2f" if row.metric.endswith("_gain") else ".2f"
    if row.low is None or row.high is None or row.segment == "head" or not row.metric.startswith("hit_rate"):
        return f"{100 * row.value:{form}}"
    return f"{100 * row.value:{form}}\n{100 * row.low:{form}} to {100 * row.high:{form}}"
