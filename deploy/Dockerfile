# docker build -f deploy/Dockerfile -t cape-spark:0.1.0 .
# torch's wheels carry CUDA, so one image serves both applications; a GPU node needs only its driver.
ARG SPARK_IMAGE=spark:4.2.0-python3
FROM $SPARK_IMAGE

USER root
ENV UV_PYTHON_INSTALL_DIR=/opt/cape/python
COPY pyproject.toml /opt/cape/source/
COPY cape_spark /opt/cape/source/cape_spark
RUN pip install --no-cache-dir uv==0.14.0 \
    && uv venv --python 3.12 /opt/cape/venv \
    && uv pip install --no-cache --compile-bytecode --python /opt/cape/venv/bin/python /opt/cape/source

# Delta and S3 go on the classpath, so that no pod downloads anything.
RUN echo 'pass' > /tmp/nothing.py \
    && "$SPARK_HOME/bin/spark-submit" --conf spark.jars.ivy=/tmp/ivy \
        --packages io.delta:delta-spark_4.2_2.13:4.4.1,org.apache.hadoop:hadoop-aws:3.5.0 /tmp/nothing.py \
    && cp /tmp/ivy/jars/io.delta_* /tmp/ivy/jars/io.unitycatalog_* /tmp/ivy/jars/*hadoop-aws* \
        /tmp/ivy/jars/software.amazon* "$SPARK_HOME/jars/" \
    && rm -r /tmp/ivy /tmp/nothing.py \
    && install -d -o spark /var/cache/cape

COPY jobs /opt/cape/jobs
COPY deploy/discover-gpus.sh /opt/cape/
ENV PYSPARK_PYTHON=/opt/cape/venv/bin/python NUMBA_CACHE_DIR=/var/cache/cape/kernels MPLCONFIGDIR=/tmp
USER spark
