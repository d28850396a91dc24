"""LightGBM and logistic regression on the splits that accuracy.py has written. It runs in build/lightgbm."""

import json
import sys
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OneHotEncoder

SPLITS = "train", "valid", "test"
Tables = dict[str, pd.DataFrame]


def multi_hot(tables: Tables, bags: dict[str, str]) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {split: [] for split in tables}
    for name, separator in bags.items():
        counter = CountVectorizer(analyzer=lambda text, at=separator: text.split(at), binary=True)
        counter.fit(tables["train"][name].fillna(""))
        for split, table in tables.items():
            found[split].append(counter.transform(table[name].fillna("")))
    return found


def trees(tables: Tables, label: str, ids: list[str], numbers: list[str], bags: dict[str, str]) -> dict[str, Any]:
    """A rate of 0.05, with early stopping by validation AUC. All else is the default."""
    kinds = {name: pd.CategoricalDtype(tables["train"][name].dropna().unique()) for name in ids}
    hot, inputs = multi_hot(tables, bags), {}
    for split, table in tables.items():
        codes = [kinds[name].categories.get_indexer(table[name]) for name in ids]
        inputs[split] = np.column_stack([*codes, table[numbers].astype(float), *(one.toarray() for one in hot[split])])
    model = lightgbm.LGBMClassifier(n_estimators=5000, learning_rate=0.05, metric="auc", verbose=-1)
    model.fit(
        inputs["train"],
        tables["train"][label],
        categorical_feature=list(range(len(ids))),
        eval_X=inputs["valid"],
        eval_y=tables["valid"][label],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    return {split: model.booster_.predict(inputs[split]) for split in SPLITS[1:]}


def linear(tables: Tables, label: str, ids: list[str], numbers: list[str], bags: dict[str, str]) -> dict[str, Any]:
    """One-hot ids, and numbers in 32 quantiles. C is raised until validation AUC falls."""
    edges = {name: np.unique(tables["train"][name].astype(float).quantile(np.arange(1, 32) / 32)) for name in numbers}

    def categories(table: pd.DataFrame) -> pd.DataFrame:
        values = {name: table[name].astype(float) for name in numbers}
        cut = {name: np.where(own.isna(), -1, np.searchsorted(edges[name], own)) for name, own in values.items()}
        return table[ids].fillna("").assign(**cut)

    encoder, hot = OneHotEncoder(handle_unknown="ignore").fit(categories(tables["train"])), multi_hot(tables, bags)
    inputs = {s: sparse.hstack([encoder.transform(categories(tables[s])), *hot[s]], format="csr") for s in SPLITS}
    model, best, scores = LogisticRegression(max_iter=1000, warm_start=True), 0.0, {}
    for strength in (0.01, 0.03, 0.1, 0.3, 1, 3, 10):
        model.set_params(C=strength).fit(inputs["train"], tables["train"][label])
        own = {split: model.predict_proba(inputs[split])[:, 1] for split in SPLITS[1:]}
        if (auc := roc_auc_score(tables["valid"][label], own["valid"])) < best:
            break
        best, scores = auc, own
    return scores


def main() -> None:
    folder, roles = Path(sys.argv[1]), json.loads(sys.argv[2])
    tables = {split: pd.read_parquet(folder / f"{split}.parquet") for split in SPLITS}
    result = {}
    for name, fit in (("LightGBM", trees), ("logistic regression", linear)):
        scores = fit(tables, **roles)
        result[name] = {split: roc_auc_score(tables[split][roles["label"]], own) for split, own in scores.items()}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
