import re

import pyarrow as pa
import pyarrow.parquet as pq

from cape_spark.recommending.show import describe_list
from cape_spark.recommending.titles import write_titles
from cape_spark.runs.record import TITLES
from cape_spark.storage.parquet import write_part
from cape_spark.storage.paths import open_path
from tests.runs.nights import Shop

LISTS = {
    "user_id": [3] * 4,
    "rank": [1, 2, 3, 4],
    "item_id": [10, 11, 12, 13],
    "score": [4.0, 3.0, 2.0, 1.0],
    "log_prob": pa.nulls(4, pa.float32()),
    "cooccurrence": [0.0, 1.0, 1.0, 1.0],
    "source": ["beam", "beam", "cooccurrence", "best_seller"],
    "is_tail": [False, True, True, False],
    "because": [None, 20, 0, 20],
}
ITEMS = {
    "item_id": ["10", "10", "11", "12", "20", "30", "x"],
    "title": ["Cup", "Cup again", "Jug\n\x1b[2J", None, "Pot", "In no list", "Of another type"],
}


def test_a_list_names_the_users_own_items_and_has_titles_without_their_table(tmp_path):
    def write(run):
        write_part(run.folder / "recommendations", 0, pa.table(LISTS))
        write_titles(open_path(tmp_path / "items"), run.folder)
        run.record.files.append(TITLES)

    pq.write_table(pa.table(ITEMS), tmp_path / "items")
    run = (shop := Shop(tmp_path)).night(0, meanwhile=write)
    (tmp_path / "items").unlink()
    assert pq.read_table((run.folder / TITLES).path)["item_id"].to_pylist() == [10, 11, 20]
    assert [re.split(r"  +", line) for line in describe_list(shop.output, "3").splitlines()[1:]] == [
        ["rank", "item", "title", "segment", "score", "cooccurrence", "reason"],
        ["1", "10", "Cup", "head", "4.000", "0.000", "the backbone's first item"],
        [
            "2",
            "11",
            "Jug [2J",
            "tail",
            "3.000",
            "1.000",
            "found by the backbone, lifted by co-occurrence with 20 (Pot)",
        ],
        ["3", "12", "tail", "2.000", "1.000", "added by co-occurrence with 0"],
        ["4", "13", "head", "1.000", "1.000", "a recent best-seller; goes with 20 (Pot)"],
    ]
