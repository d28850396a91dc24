import numpy as np
import pytest
from scipy import sparse, special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OneHotEncoder

from recsys.data.synthetic import zipf_ranks
from tests.toys import TOY_DATA, all_rows, load


@pytest.mark.parametrize("skew", [0.0, 0.5, 1.0, 2.0])
@pytest.mark.parametrize("size", [2, 30])
def test_ranks_follow_zipfs_law(skew, size):
    counts = np.bincount(zipf_ranks(np.random.RandomState(1), size, skew, 300_000), minlength=size)
    law = np.arange(1.0, size + 1) ** -skew
    assert stats.chisquare(counts, law / law.sum() * counts.sum()).pvalue > 0.001


def test_the_labels_come_from_the_stored_logits_and_need_the_crosses():
    data, _ = load("data.rows=60000", "data.valid_rows=20000", "data.test_rows=0")
    train, valid = (all_rows(data.datasets[split]) for split in ("train", "valid"))
    truth = special.expit(np.fromfile(data.true_logits["valid"], np.float32))
    for fifth in np.array_split(np.argsort(truth), 5):
        assert valid.labels[fifth].mean() == pytest.approx(truth[fifth].mean(), abs=0.025)
    assert (train.ids == 0).mean() == pytest.approx(0.05, abs=0.005)

    encoder = OneHotEncoder(min_frequency=100, handle_unknown="infrequent_if_exist").fit(train.ids)
    x_train, x_valid = (sparse.hstack([encoder.transform(rows.ids), rows.dense]) for rows in (train, valid))
    additive = LogisticRegression(C=0.1, max_iter=300).fit(x_train, train.labels).decision_function(x_valid)
    closed = (roc_auc_score(valid.labels, additive) - 0.5) / (roc_auc_score(valid.labels, truth) - 0.5)
    assert 0.3 < closed < 0.75


def test_any_shape_and_the_same_rows_from_the_same_seed():
    shape = [*TOY_DATA, "data.table_sizes=[1,2,2e9]", "data.ids_per_row=[2,1,4]", "data.dense_features=0"]
    first, again, other = (load(*shape, extra)[0] for extra in ("seed=1", "data.cache_dir=elsewhere", "data.seed=1"))
    rows = all_rows(first.datasets["train"])
    assert (rows.ids.shape, rows.dense.shape) == ((1000, 7), (1000, 0))
    assert rows.ids.max() > 1e9
    assert first.fingerprint == again.fingerprint != other.fingerprint
