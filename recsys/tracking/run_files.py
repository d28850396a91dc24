"""The names of a run folder's files, which the trainer writes and reports and the MLflow process read."""

CONFIG = "config.yaml"
PROVENANCE = "provenance.json"
METRICS = "metrics.jsonl"
RESULT = "result.json"
MLFLOW_LOG = "mlflow.log"
MLFLOW_RUN = "mlflow-run-id"
ALL = (CONFIG, PROVENANCE, METRICS, RESULT, MLFLOW_LOG, MLFLOW_RUN)
MODEL_SOURCE = "model-source"  # a folder

SWEEP = "sweep.json"  # in the folder of a sweep
