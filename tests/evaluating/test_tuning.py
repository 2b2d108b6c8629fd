import pytest

from cape_spark.errors import InputError
from cape_spark.evaluating.methods import methods_for
from cape_spark.evaluating.tuning import Trial, balanced, by_the_paper
from cape_spark.settings import Settings


@pytest.mark.parametrize(
    ("rates", "weight"),
    [
        pytest.param([(0.5, 0.1), (0.5, 0.2), (0.4, 0.9)], 1, id="the best tail that keeps the overall rate"),
        pytest.param([(0.5, 0.1), (0.5, 0.3), (0.6, 0.3)], 1, id="the smallest on a tie"),
        pytest.param([(0.3, 0.1), (0.4, 0.3), (0.4, 0.5)], 0, id="0 if none is kept"),
    ],
)
def test_the_rule(rates, weight):
    trials = [Trial(number, *pair, 0) for number, pair in enumerate(rates)]
    assert by_the_paper(trials, Trial(None, 0.5, 0, 0)).parameters == weight


@pytest.mark.parametrize(
    ("head", "chosen"),
    [
        pytest.param(0.1, 2, id="nearly the best overall rate"),
        pytest.param(0.66, 1, id="the backbone's head"),
        pytest.param(0.9, 0, id="the most hits if none keeps the head"),
    ],
)
def test_the_balanced_rule(head, chosen):
    rates = [(0.5, 0.1, 0.7), (0.499, 0.2, 0.68), (0.49, 0.3, 0.64), (0.49, 0.4, 0.6), (0.4, 0.5, 0.65)]
    assert balanced([Trial(n, *own) for n, own in enumerate(rates)], Trial(None, 0, 0, head)).parameters == chosen


def settings_with(methods, backbone=True, **recommend):
    model = {"backbone": {"path": "model", "semantic_ids": "ids"}} if backbone else {}
    return Settings(interactions={"path": "log"}, recommend=recommend, evaluate={"methods": methods}, **model)


def test_the_backbone_the_baselines_and_the_configured_ranker_are_always_measured():
    always = ["backbone", "best-sellers", "buy-again", "counts-only"]
    assert list(methods_for(settings_with(["mmr"]))) == [*always, "cape", "mmr"]
    methods = methods_for(settings_with(["cape"], cooccurrence_for="all", lock_first=False))
    assert list(methods) == [*always, "cape", "cape-all-items-unlocked"]
    assert (methods["cape"].ranker.settings.cooccurrence_for, methods["cape"].ranker.settings.lock_first) == (
        "tail",
        True,
    )
    alone = settings_with("all", backbone=False, ranker="blend", exclude_seen=True)
    assert list(methods_for(alone)) == ["best-sellers", "counts-only", "blend"]


def test_an_unknown_method_is_refused_with_the_nearest_name():
    with pytest.raises(InputError, match='Did you mean "p-xquad"'):
        methods_for(settings_with(["xquad"]))
