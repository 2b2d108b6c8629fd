import pytest

from cape_spark.evaluating.metrics import Metric
from cape_spark.evaluating.results import gain_name
from cape_spark.evaluating.tuning import Trial, balanced
from cape_spark.evaluating.verdict import judge

USUAL = {"backbone": 7, "best-sellers": 2, "counts-only": 8, "cape": 7.5, "blend": 10, "blend-alone": 9}


def verdict_for(rates):
    """Rates are in percent, and every interval is half a point either way."""
    rates = {name: rate / 100 for name, rate in rates.items() if rate}
    gains = {"": dict.fromkeys(rates, 0)} | {
        gain_name(name): dict.fromkeys(rates, rate) for name, rate in rates.items()
    }
    metrics = [
        Metric(
            "test", name, segment, f"hit_rate{ending}", 10, *(rate - less[name] + side for side in (0, -0.005, 0.005))
        )
        for name, rate in rates.items()
        for segment in ("all", "head", "tail")
        for ending, less in gains.items()
    ]
    served = [name for name in rates if name.startswith(("cape", "blend"))]
    return judge({name: Trial(None, rate, rate, rate) for name, rate in rates.items()}, served, balanced, metrics, 10)


@pytest.mark.parametrize(
    ("changes", "headline", "method", "words"),
    [
        ({}, "Ship blend", "blend", "+2.00 points (+1.50 to +2.50) against counts-only at 8.00%, and +3.00"),
        ({}, "Ship blend", "blend", "On its own the backbone is behind counts-only"),
        ({"blend-alone": 9.8}, "Ship blend-alone", "blend-alone", "The backbone adds nothing over counts"),
        ({"buy-again": 9.7}, "Nothing clearly beats buy-again", "blend", "+0.30 points"),
        ({"blend": 0, "blend-alone": 0, "cape": 6}, "Nothing clearly beats counts-only", "cape", "it costs the head"),
        ({"backbone": 0, "cape": 0, "blend-alone": 0}, "Ship blend", "blend", "Beside counts-only it does not cost"),
    ],
)
def test_the_verdict(changes, headline, method, words):
    verdict = verdict_for(USUAL | changes)
    assert (verdict.headline, verdict.method) == (headline, method)
    assert words in " ".join(verdict.reasons)
