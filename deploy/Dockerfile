# docker build -f deploy/Dockerfile -t cape-spark:0.1.0 .
# torch's wheels carry CUDA 12, so one image serves both applications; a GPU node needs only its driver.
ARG SPARK_IMAGE=spark:4.2.0-python3
FROM $SPARK_IMAGE

USER root
# Triton builds its launchers with a C compiler. Ubuntu serves only each package's newest version, so these are unpinned.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

ENV UV_PYTHON_INSTALL_DIR=/opt/cape/python
COPY deploy/requirements.txt /opt/cape/
RUN pip install --no-cache-dir uv==0.14.0 \
    && uv venv --python 3.12 /opt/cape/venv \
    && uv pip sync --no-cache --compile-bytecode --python /opt/cape/venv/bin/python /opt/cape/requirements.txt \
    && printf '%s\n' "$SPARK_HOME/python" "$SPARK_HOME"/python/lib/py4j-*.zip \
        > /opt/cape/venv/lib/python3.12/site-packages/spark.pth

# Delta and S3 go on the classpath, so that no pod downloads anything.
RUN echo 'pass' > /tmp/nothing.py \
    && "$SPARK_HOME/bin/spark-submit" --conf spark.jars.ivy=/tmp/ivy \
        --packages io.delta:delta-spark_4.2_2.13:4.4.1,org.apache.hadoop:hadoop-aws:3.5.0 /tmp/nothing.py \
    && cp /tmp/ivy/jars/io.delta_* /tmp/ivy/jars/io.unitycatalog_* /tmp/ivy/jars/*hadoop-aws* \
        /tmp/ivy/jars/software.amazon* "$SPARK_HOME/jars/" \
    && rm -r /tmp/ivy /tmp/nothing.py

COPY pyproject.toml /opt/cape/source/
COPY cape_spark /opt/cape/source/cape_spark
RUN uv pip install --no-cache --no-deps --compile-bytecode --python /opt/cape/venv/bin/python /opt/cape/source \
    && install -d -o spark /home/spark /var/cache/cape \
    && usermod --home /home/spark spark
COPY jobs /opt/cape/jobs
COPY deploy/discover-gpus.sh /opt/cape/

# GKE mounts the driver's programs and libraries below /usr/local/nvidia.
ENV HOME=/home/spark \
    PATH=$PATH:/opt/cape/venv/bin:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PYSPARK_PYTHON=/opt/cape/venv/bin/python \
    NUMBA_CACHE_DIR=/var/cache/cape \
    TRITON_CACHE_DIR=/var/cache/cape/triton \
    HF_HOME=/var/cache/cape/hub
USER spark
