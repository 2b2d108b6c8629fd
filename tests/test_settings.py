from pathlib import Path

import pytest

from cape_spark import InputError, load_settings

LOG = "interactions.path=/log.parquet"


def test_later_files_win_and_overrides_win_over_all(tmp_path):
    (tmp_path / "a.toml").write_text(
        '[interactions]\npath = "log.csv"\n[tables]\ntop_n = 1\nwindow = 2\ntail_share = 0.5'
    )
    (tmp_path / "b.toml").write_text("[tables]\ntop_n = 3\nwindow = 4")
    tables = load_settings(tmp_path / "a.toml", tmp_path / "b.toml", overrides=["tables.window=5"]).tables
    assert (tables.top_n, tables.window, tables.tail_share) == (3, 5, 0.5)


def test_a_dict_is_read_as_a_file_in_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.toml").write_text('[interactions]\npath = "log.csv"\n[tables]\ntop_n = 1\npath = "/tables"')
    given = {"interactions": {"path": "log.csv"}, "tables.top_n": 1, "tables": {"path": Path("/tables")}}
    assert load_settings(given).model_dump() == load_settings("a.toml").model_dump()
    assert load_settings("a.toml", {"tables": {"top_n": 2}}).tables.top_n == 2
    with pytest.raises(InputError, match=r"Did you mean tables\.top_n"):
        load_settings({"tables": {"topn": 2}})


def test_a_path_is_relative_to_its_file_or_in_an_override_to_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/a.toml").write_text('[interactions]\npath = "../log.csv"\n[tables]\npath = "s3a://bucket/out"')
    monkeypatch.chdir(tmp_path)
    settings = load_settings("conf/a.toml", overrides=["output.path=here"])
    assert settings.interactions.path == str(tmp_path / "log.csv")
    assert settings.output.path == str(tmp_path / "here")
    assert settings.tables.path == "s3a://bucket/out"


def test_names_of_tables_and_hub_models_are_not_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    given = ["interactions.path=shop.events", "interactions.format=table", "backbone.semantic_ids=index.json"]
    settings = load_settings(overrides=[*given, "backbone.path=team/tiger"])
    assert (settings.interactions.path, settings.backbone.path) == ("shop.events", "team/tiger")
    assert load_settings(overrides=[*given, "backbone.path=models/typo"]).backbone.path == str(tmp_path / "models/typo")


def test_an_override_takes_the_type_of_its_setting():
    given = ["output.run_id=2027-01-02", "interactions.user=7", "audit.top_n=[1, 2]", "output.publish=false"]
    settings = load_settings(overrides=[LOG, *given, "interactions.filter=kind = 'buy'", "spark.ui.enabled=true"])
    assert (settings.output.run_id, settings.interactions.user) == ("2027-01-02", "7")
    assert (settings.audit.top_n, settings.output.publish) == ([1, 2], False)
    assert settings.interactions.filter == "kind = 'buy'"
    assert settings.spark_conf() == {"spark.ui.enabled": "true"}


def test_each_ranker_has_its_own_default_weight():
    layers = ([], ["recommend.ranker=blend"], ["recommend.ranker=blend", "recommend.weight=1"])
    assert [load_settings(overrides=[LOG, *layer]).recommend.weight for layer in layers] == [0.25, 2, 1]


def test_spark_keys_may_be_quoted_or_dotted_and_the_file_may_come_from_windows(tmp_path):
    text = '\ufeff[spark]\r\n"spark.driver.memory" = "4g"\r\nspark.executor.cores = 2\r\nui.enabled = false\r\n'
    (tmp_path / "a.toml").write_bytes(text.encode())
    assert load_settings(tmp_path / "a.toml", overrides=[LOG]).spark_conf() == {
        "spark.driver.memory": "4g",
        "spark.executor.cores": "2",
        "spark.ui.enabled": "false",
    }


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("recommend.beam_with=5", "Did you mean recommend.beam_width"),
        ("recommend.window=5", "Did you mean tables.window"),
        ("tables.top_n=0", "tables.top_n: .* greater than or equal to 1"),
        ("tables.top_n=1000000", "tables.top_n: .* less than or equal to 100000"),
        ("recommend.weight=nan", "recommend.weight: .* finite"),
        ("interactions.format=excel", "interactions.format: .*'parquet'"),
        ("interactions.time_zone=Mars/Olympus", "interactions.time_zone"),
        ("output.run_id=../other", "output.run_id"),
        ("backbone.suffix=x", "backbone.path is missing"),
        ("tables.top_n", "section.key=value"),
    ],
)
def test_a_bad_setting_is_named(override, message):
    with pytest.raises(InputError, match=message):
        load_settings(overrides=[LOG, override])


@pytest.mark.parametrize("uri", ["s3a://key:hunter2@bucket/log", "abfss://box@account/log?sig=hunter2"])
def test_a_uri_with_a_secret_is_refused_without_being_repeated(uri):
    with pytest.raises(InputError, match="no password") as error:
        load_settings(overrides=[f"interactions.path={uri}"])
    assert "hunter2" not in str(error.value)


def test_a_broken_file_is_named_with_its_line(tmp_path):
    (tmp_path / "a.toml").write_text("[tables]\ntop_n = \n")
    with pytest.raises(InputError, match=r"a\.toml.*line 2"):
        load_settings(tmp_path / "a.toml")
