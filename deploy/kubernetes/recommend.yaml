# The second of a night's two applications: one GPU and one task an executor.
# The settings come from: kubectl create configmap cape --from-file=cape.toml=conf/cluster.toml
# {% set ds = ds | default(dag_run.run_after.strftime("%Y-%m-%d-%H%M%S")) %}
# {{ ds }} is the night's date, or the time of a run that is triggered by hand. Without Airflow, replace it yourself.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: "cape-lists-{{ ds }}"
spec:
  type: Python
  mode: cluster
  sparkVersion: 4.2.0
  image: cape-spark:0.1.0
  mainApplicationFile: local:///opt/cape/jobs/recommend.py
  arguments: [--config, /etc/cape/cape.toml, --set, "output.run_id={{ ds }}-lists"]
  restartPolicy:
    type: Never
  # executor.gpu below only sets the limit of the pod. These make Spark hand the GPU to tasks.
  sparkConf:
    spark.executor.resource.gpu.amount: "1"
    spark.executor.resource.gpu.vendor: nvidia.com
    spark.executor.resource.gpu.discoveryScript: /opt/cape/discover-gpus.sh
    spark.task.resource.gpu.amount: "1"
    spark.task.cpus: "4"
  volumes:
    - name: settings
      configMap:
        name: cape
    # All pods on a node map one copy of the tables. User 185, the image's, must be able to write to it.
    - name: cache
      hostPath:
        path: /var/cache/cape
        type: Directory
  driver:
    cores: 1
    memory: 4g
    memoryOverhead: 2g
    serviceAccount: spark-operator-spark
    volumeMounts:
      - {name: settings, mountPath: /etc/cape}
      - {name: cache, mountPath: /var/cache/cape}
  executor:
    instances: 8
    cores: 4
    memory: 4g
    memoryOverhead: 24g
    gpu: {name: nvidia.com/gpu, quantity: 1}
    volumeMounts:
      - {name: cache, mountPath: /var/cache/cape}
