import pytest

from cape_spark.errors import InputError
from cape_spark.evaluating.methods import methods_for
from cape_spark.evaluating.tuning import Parameters, Trial, choose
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
    trials = [Trial(Parameters(number), *pair) for number, pair in enumerate(rates)]
    assert choose(trials, backbone_hit_rate=0.5).weights.weight == weight


def settings_with(methods, **recommend):
    return Settings(interactions={"path": "log"}, recommend=recommend, evaluate={"methods": methods})


def test_the_backbone_and_the_configured_ranker_are_always_measured():
    assert list(methods_for(settings_with(["mmr"]))) == ["backbone", "cape", "mmr"]
    methods = methods_for(settings_with(["cape"], cooccurrence_for="all", lock_first=False))
    assert list(methods) == ["backbone", "cape", "cape-all-items-unlocked"]
    assert methods["cape"].settings == {"ranker": "cape", "cooccurrence_for": "tail", "lock_first": True}


def test_an_unknown_method_is_refused_with_the_nearest_name():
    with pytest.raises(InputError, match='Did you mean "p-xquad"'):
        methods_for(settings_with(["xquad"]))
