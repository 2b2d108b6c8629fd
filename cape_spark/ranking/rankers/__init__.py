"""The rankers that `refresh` can run. Each is a file here and a line in `settings.lists.RANKERS`."""

from pkgutil import resolve_name

from cape_spark.ranking.rankers.ranker import Ranker
from cape_spark.settings.lists import RANKERS, RecommendSettings


def make_ranker(settings: RecommendSettings, has_backbone: bool = True) -> Ranker:
    """The ranker as it is before fitting."""
    return resolve_name(f"{__name__}.{RANKERS[settings.ranker].home}")(settings, has_backbone)
