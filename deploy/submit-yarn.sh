#!/bin/sh
# One night on YARN: submit-yarn.sh conf/cluster.toml 2027-01-02
# Run it from the checkout after `make dist`. YARN must have GPU scheduling and isolation turned on.
set -eu
config=$1 night=$2
# These are for Spark 4.2; docs/deploying.md gives those for other versions.
packages=${CAPE_PACKAGES:-io.delta:delta-spark_4.2_2.13:4.4.1,org.apache.hadoop:hadoop-aws:3.5.0}

submit() {
  spark-submit --master yarn --deploy-mode cluster --py-files dist/cape_spark.zip \
    --files "$config#cape.toml,deploy/discover-gpus.sh" \
    --packages "$packages" \
    --conf spark.pyspark.python="${CAPE_PYTHON:-/opt/cape/venv/bin/python}" \
    --conf spark.executorEnv.HF_HOME=hub --conf spark.executorEnv.TRITON_CACHE_DIR=triton "$@"
}

submit --num-executors 16 --executor-cores 8 --executor-memory 8g --conf spark.executor.memoryOverhead=12g \
  jobs/build_tables.py --config cape.toml --set output.run_id="$night-tables"

submit --num-executors 8 --executor-cores 4 --executor-memory 4g --conf spark.executor.memoryOverhead=24g \
  --conf spark.task.cpus=4 --conf spark.executor.resource.gpu.amount=1 --conf spark.task.resource.gpu.amount=1 \
  --conf spark.executor.resource.gpu.discoveryScript=./discover-gpus.sh \
  jobs/recommend.py --config cape.toml --set output.run_id="$night-lists"
