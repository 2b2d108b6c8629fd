"""What Python takes from the driver's JVM to reach a store as Spark would."""

import json

from pyspark.sql import SparkSession

from cape_spark.spark.hadoop import hadoop, hadoop_conf

_PREFIXES = ("fs.s3", "fs.gs.", "fs.azure.")
_KEYSTORES = "hadoop.security.credential.provider.path"


def store_settings(spark: SparkSession) -> dict[str, str]:
    """The session's Hadoop settings for object stores, with those that a Hadoop keystore holds."""
    conf = hadoop_conf(spark)
    mapper = spark._jvm.com.fasterxml.jackson.databind.ObjectMapper()  # type: ignore[union-attr]
    settings: dict[str, str] = {}
    for prefix in _PREFIXES:
        # One call for all of them: py4j would make three for each of some hundred defaults.
        found = mapper.writeValueAsString(conf.getPropsWithPrefix(prefix))
        settings |= {prefix + key: value for key, value in json.loads(found).items()}
    named = [value for key, value in settings.items() if key.endswith(_KEYSTORES.removeprefix("hadoop"))]
    if keystores := ",".join(filter(None, [*named, conf.get(_KEYSTORES)])):
        conf.set(_KEYSTORES, keystores)
        providers = hadoop(spark).security.alias.CredentialProviderFactory.getProviders(conf)
        for alias in {
            alias for provider in providers for alias in provider.getAliases() if alias.startswith(_PREFIXES)
        }:
            settings[alias] = "".join(conf.getPassword(alias))
    return settings


def rename_over(spark: SparkSession, source: str, target: str) -> None:
    """On HDFS, readers of `target` find the old file or the new one, and never none."""
    package = hadoop(spark).fs
    options = spark.sparkContext._gateway.new_array(package.Options.Rename, 1)  # type: ignore[union-attr]
    options[0] = package.Options.Rename.OVERWRITE
    context = package.FileContext.getFileContext(package.Path(target).toUri(), hadoop_conf(spark))
    context.rename(package.Path(source), package.Path(target), options)
