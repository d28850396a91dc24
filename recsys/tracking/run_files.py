"""The names of a run folder's files, which the trainer writes and reports and the MLflow process read."""

CONFIG = "config.yaml"
PROVENANCE = "provenance.json"
METRICS = "metrics.jsonl"
RESULT = "result.json"
MLFLOW_LOG = "mlflow.log"
MLFLOW_RUN = "mlflow-run-id"
MLFLOW_UNSENT = "mlflow-unsent"  # names the tracker, until that has the whole run
DAY = "day.json"
RECORDS = (CONFIG, PROVENANCE, METRICS, RESULT, DAY, MLFLOW_LOG, MLFLOW_RUN, MLFLOW_UNSENT)
MODEL_SOURCE = "model-source"  # a folder
INHERITED = "inherited"  # a folder with what the run took from the one that it continues, but for the weights

RACE, RACE_RECORD = "race", "auto.json"  # the sweep that `auto` keeps in its run's folder, and a file in that sweep's
EXPERIMENT = "experiment.yaml"  # beside it

SWEEP = "sweep.json"  # in the folder of a sweep
