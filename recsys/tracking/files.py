"""The files of a run folder that the trainer writes and the MLflow process reads."""

CONFIG = "config.yaml"
PROVENANCE = "provenance.json"
METRICS = "metrics.jsonl"
RESULT = "result.json"
MLFLOW_LOG = "mlflow.log"
MLFLOW_RUN = "mlflow-run-id"
ALL = (CONFIG, PROVENANCE, METRICS, RESULT, MLFLOW_LOG, MLFLOW_RUN)

SWEEP = "sweep.json"  # in the folder of a sweep
