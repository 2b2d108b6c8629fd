from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cape_spark import InputError
from cape_spark.arrays import PAD
from cape_spark.catalog.labels import read_attributes
from cape_spark.log.ids import IdLookup
from cape_spark.ranking.pool import Origin
from cape_spark.ranking.rankers.cape import Cape
from cape_spark.settings.lists import RecommendSettings
from cape_spark.storage.paths import open_path
from tests.ranking.cases import for_random_seeds, present, proposed, random_case, scored_pool


def attributes_of(folder, count, names, **columns):
    pq.write_table(pa.table(columns), folder / "items.parquet")
    return read_attributes(open_path(folder / "items.parquet"), names, IdLookup.of(pa.array(range(count))), 0.5)


@for_random_seeds
def test_a_list_takes_what_fits_from_the_ranking_and_then_by_popularity(tmp_path_factory, seed):
    case = random_case(seed)
    rng, count = case.rng, len(case.recommendable) - 1
    allowed = np.append(case.recommendable[:-1], False)
    limits = {name: int(rng.integers(1, 4)) for name in ("shelf", "brand")[: rng.integers(1, 3)]}
    gaps = rng.choice([0, 0.1])
    columns = {
        name: [None if rng.random() < gaps else value for value in rng.integers(0, rng.integers(1, 8), count).tolist()]
        for name in limits
    }
    attributes = attributes_of(tmp_path_factory.mktemp("caps"), count, sorted(limits), item_id=range(count), **columns)
    capped, whole = RecommendSettings(top_k=6, expansion=3, max_per=limits), RecommendSettings(top_k=9, expansion=3)
    inputs = replace(case.inputs, eligible=allowed, settings=whole)
    case.beam[case.beam == count] = PAD
    pool = scored_pool(rng, case.beam, proposed(Cape(whole), inputs, case.requests, case.beam))

    ranked = Cape(whole).rank(inputs, case.requests, pool)
    lists = Cape(capped).rank(replace(inputs, settings=capped, attributes=attributes), case.requests, pool)
    for number, order in enumerate(map(present, ranked.items)):
        expected, tally = [], Counter()
        for item in dict.fromkeys([*order, *np.setdiff1d(np.flatnonzero(allowed), case.requests.seen.row(number))]):
            values = [(name, columns[name][item]) for name in limits if columns[name][item] is not None]
            if len(expected) < 6 and all(tally[value] < limits[value[0]] for value in values):
                expected.append(item)
                tally.update(values)
        assert present(lists.items[number]) == expected
        for place, item in enumerate(expected):
            if item in order:
                assert lists.score[number, place] == ranked.score[number, order.index(item)]
            else:
                assert (lists.origin[number, place], lists.log_prob[number, place]) == (Origin.FILLER, -np.inf)


def test_values_are_compared_as_people_mean_them(tmp_path):
    values = attributes_of(
        tmp_path,
        5,
        ["code", "shelf"],
        item_id=["0", "1", "2", "3", "3", "99"],
        code=[7.0, 7.0, float("nan"), 7.5, 7.5, 1.0],
        Shelf=["NA", " NA ", "", "7.0", "7", "x"],
    )
    assert values[0].tolist() == values[1].tolist()
    assert len({PAD, *values[0, :2], *values[3, :2]}) == 5
    assert (values[[2, 4, 5], :2] == PAD).all()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"item_id": [1, 1], "shelf": ["a", "b"]}, "item 1 more than one shelf"),
        ({"item_id": [1, 2], "shelf": [["a"], ["b"]]}, "one value a row"),
        ({"item_id": [1, 2], "brand": ["a", "b"]}, "max_per: .* no column shelf"),
        ({"item_id": ["001", "002"], "shelf": ["a", "b"]}, "Only 0 of the 2 rows"),
    ],
)
def test_attributes_that_would_cap_wrongly_are_refused(tmp_path, columns, message):
    with pytest.raises(InputError, match=message):
        attributes_of(tmp_path, 5, ["shelf"], **columns)


def test_a_column_with_no_value_at_all_caps_nothing(tmp_path):
    assert (attributes_of(tmp_path, 2, ["shelf"], item_id=[0, 1], shelf=[None, None])[:, 0] == PAD).all()
