"""Logging an export to MLflow."""

import importlib.metadata
import logging
import os
import warnings
from pathlib import Path

import numpy as np

from recsys.errors import RecsysError
from recsys.serving.signature import input_specs
from recsys.serving.trained import Trained
from recsys.tracking.mlflow_link import mlflow_environment, stored_run_id, without_password

_NEEDED = "tensorflow", "pandas", "pyarrow"


def log_model(trained: Trained, folder: Path) -> str:
    """Logs the export in a run of its own, beside the training run. Returns the model's URI."""
    own = {"MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3"}
    os.environ.update(mlflow_environment() | own | dict(os.environ))
    import mlflow
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, Schema
    from mlflow.types.schema import AnyType

    from recsys.tracking.mlflow_store import connect, experiment_id

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    # MLflow converts no types, and pandas reads the same column as integers, floats or text, as its values have it.
    columns = Schema([ColSpec(AnyType(), spec.column) for spec in input_specs(trained.encoding)])
    scores = trained.task.named("score", np.empty((0, *trained.task.shape)))
    source = trained.folder.path.resolve()
    tags = {"run_dir": str(source), "weights_step": str(trained.checkpoint.manifest.step)}
    if parent := stored_run_id(source):
        tags["mlflow.parentRunId"] = parent
    warnings.filterwarnings("ignore", module="mlflow")  # its advice on type hints and examples is for us, not the user
    try:
        experiment = experiment_id(connect(), trained.settings.tracking.experiment)
        with mlflow.start_run(experiment_id=experiment, run_name=f"export of {source.name}", tags=tags):
            logged = mlflow.pyfunc.log_model(
                name="model",
                python_model=str(Path(__file__).with_name("mlflow_wrapper.py")),
                artifacts={"saved_model": str(folder)},
                signature=ModelSignature(columns, Schema([ColSpec("float", name) for name in sorted(scores)])),
                pip_requirements=[f"{name}=={importlib.metadata.version(name)}" for name in _NEEDED],
            )
    except mlflow.MlflowException as error:
        raise RecsysError(f"{folder} is whole, but MLflow does not have it: {without_password(str(error))}") from None
    return str(logged.model_uri)
