#!/bin/sh
# One night on a standalone cluster: submit-standalone.sh spark://HOST:7077 conf/cluster.toml 2027-01-02
# Run it from the checkout after `make dist`. Each GPU worker needs, in its SPARK_WORKER_OPTS:
#   -Dspark.worker.resource.gpu.amount=N -Dspark.worker.resource.gpu.discoveryScript=/path/to/discover-gpus.sh
set -eu
master=$1 config=$2 night=$3
# These are for Spark 4.2; docs/deploying.md gives those for other versions.
packages=${CAPE_PACKAGES:-io.delta:delta-spark_4.2_2.13:4.4.1,org.apache.hadoop:hadoop-aws:3.5.0}

submit() {
  spark-submit --master "$master" --py-files dist/cape_spark.zip \
    --packages "$packages" \
    --conf spark.pyspark.python="${CAPE_PYTHON:-/opt/cape/venv/bin/python}" "$@"
}

submit --executor-cores 8 --executor-memory 8g \
  jobs/build_tables.py --config "$config" --set output.run_id="$night-tables"

submit --executor-cores 4 --executor-memory 4g --conf spark.task.cpus=4 \
  --conf spark.executor.resource.gpu.amount=1 --conf spark.task.resource.gpu.amount=1 \
  jobs/recommend.py --config "$config" --set output.run_id="$night-lists"
