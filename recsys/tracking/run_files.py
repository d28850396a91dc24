"""The names of a run folder's files, which the trainer writes and reports and the MLflow process read."""

CONFIG = "config.yaml"
PROVENANCE = "provenance.json"
METRICS = "metrics.jsonl"
RESULT = "result.json"
MLFLOW_LOG = "mlflow.log"
MLFLOW_RUN = "mlflow-run-id"
DAY = "day.json"
ALL = (CONFIG, PROVENANCE, METRICS, RESULT, DAY, MLFLOW_LOG, MLFLOW_RUN)
MODEL_SOURCE = "model-source"  # a folder
INHERITED = "inherited"  # a folder with what the run took from the one that it continues, but for the weights

SWEEP = "sweep.json"  # in the folder of a sweep
