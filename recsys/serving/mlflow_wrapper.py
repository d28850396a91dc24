"""Scores a DataFrame with an exported SavedModel. MLflow stores this file with it, so it imports nothing of recsys."""

import json
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import pandas as pd
import tensorflow as tf


def _text(value: Any) -> str:
    return "" if pd.isna(value) else value.decode() if isinstance(value, bytes) else str(value)


def _tensor(values: pd.Series, slot: dict[str, Any]) -> tf.Tensor:
    if slot["dtype"] == "float64":
        return tf.constant(pd.to_numeric(values).to_numpy(np.float64, na_value=np.nan))
    convert, filler = (_text, "") if slot["dtype"] == "string" else (int, -1)
    if not slot["is_list"]:
        return tf.constant([convert(value) for value in values.array], slot["dtype"])  # a float32 stays one
    bags = [[convert(value) for value in bag] if np.ndim(bag) else [convert(bag)] for bag in values]
    longest = max(map(len, bags), default=0)
    return tf.constant([bag + [filler] * (longest - len(bag)) for bag in bags], slot["dtype"], [len(bags), longest])


class Model(mlflow.pyfunc.PythonModel):  # type: ignore[name-defined,misc]
    def load_context(self, context: Any) -> None:
        folder = Path(context.artifacts["saved_model"])
        self._model = tf.saved_model.load(str(folder))
        self._slots = json.loads((folder / "assets.extra/inputs.json").read_text())

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        inputs = {slot["name"]: _tensor(model_input[slot["column"]], slot) for slot in self._slots}
        scores = self._model.signatures["serving_default"](**inputs)["score"]
        return pd.DataFrame({"score": scores.numpy()}, index=model_input.index)


mlflow.models.set_model(Model())
