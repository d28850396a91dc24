"""Scores a DataFrame with an exported SavedModel. MLflow stores this file with it, so it imports nothing of recsys."""

import json
import runpy
from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
import tensorflow as tf


class ExportedModel(mlflow.pyfunc.PythonModel):  # type: ignore[name-defined,misc]
    def load_context(self, context: Any) -> None:
        folder = Path(context.artifacts["saved_model"])
        self._model = tf.saved_model.load(str(folder))
        self._inputs = json.loads((folder / "assets.extra/inputs.json").read_text())
        self._typed = runpy.run_path(str(folder / "assets.extra/typed.py"))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        arrays = self._typed["export_inputs"](model_input, self._inputs)
        inputs = {spec["name"]: tf.constant(arrays[spec["name"]], spec["dtype"]) for spec in self._inputs}
        outputs = self._model.signatures["serving_default"](**inputs)
        scores = {name: outputs[name].numpy() for name in sorted(outputs) if name.startswith("score")}
        return pd.DataFrame(scores, index=model_input.index)


mlflow.models.set_model(ExportedModel())
