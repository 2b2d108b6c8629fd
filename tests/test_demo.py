import re
from contextlib import nullcontext

import numpy as np
import pytest

from cape_spark import InputError, demo
from cape_spark.training import fit


def test_the_demo_trains_refreshes_and_shows_the_tail_gaining(spark, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(demo, "start_spark", lambda _: nullcontext(spark))
    monkeypatch.setattr(demo, "USERS", 500)
    monkeypatch.setattr(demo, "ITEMS_PER_TOPIC", 60)
    monkeypatch.setattr(fit, "STEPS_PER_CHECK", 50)
    demo.demo(tmp_path / "demo")
    shown = capsys.readouterr().out
    assert len(re.findall(r"^\d+ +[a-z]+-\d+ +(head|tail) ", shown, re.MULTILINE)) == 30
    before, after = re.search(r"([\d.]+)% from the backbone alone, ([\d.]+)% with CAPE", shown).groups()
    assert float(before) < float(after)

    demo.demo(tmp_path / "demo")
    assert capsys.readouterr().out == shown


def test_the_log_has_a_long_tail_and_users_keep_to_a_topic():
    log = demo.synthetic_log(3000).to_pandas()
    counts = log["item_id"].value_counts().to_numpy()
    assert 0.6 < counts[: len(counts) // 5].sum() / counts.sum() < 0.9
    topics = log["item_id"].str.partition("-")[0]
    assert np.mean(topics == topics.groupby(log["user_id"]).shift()) > 0.6


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "cape.toml").write_text("mine")
    with pytest.raises(InputError, match="not a demo's"):
        demo.demo(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
