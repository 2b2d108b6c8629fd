from cape_spark.spark.job_settings import job_settings
from tests.jobs import settings_for


def test_a_job_never_changes_the_callers_session_and_sees_its_views(spark, tmp_path):
    spark.range(3).createOrReplaceTempView("three")
    before = spark.sql("SET").collect()
    with job_settings(spark, settings_for(tmp_path, interactions__time_zone="Asia/Tokyo")) as session:
        assert spark.sql("SET").collect() == before
        assert session.sql("SELECT current_timezone(), max(id) FROM three").first() == ("Asia/Tokyo", 2)
