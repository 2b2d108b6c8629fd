# The first of a night's two applications. It holds no GPU.
# The settings come from: kubectl create configmap cape --from-file=cape.toml=conf/cluster.toml
# {% set ds = ds | default(dag_run.run_after.strftime("%Y-%m-%d-%H%M%S")) %}
# {{ ds }} is the night's date, or the time of a run that is triggered by hand. Without Airflow, replace it yourself.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: "cape-tables-{{ ds }}"
spec:
  type: Python
  mode: cluster
  sparkVersion: 4.2.0
  image: cape-spark:0.1.0
  mainApplicationFile: local:///opt/cape/jobs/build_tables.py
  arguments: [--config, /etc/cape/cape.toml, --set, "output.run_id={{ ds }}-tables"]
  restartPolicy:
    type: Never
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
    instances: 16
    cores: 8
    memory: 8g
    memoryOverhead: 12g
    volumeMounts:
      - {name: cache, mountPath: /var/cache/cape}
