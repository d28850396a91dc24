"""What a finished run says of the accuracy that it has left unused."""

import pytest

from tests.toys import train

LEARNS = "optimizer.lr=0.01", "data.rows=4000", "data.valid_rows=2000", "model.start_at_base_rate=true"


@pytest.mark.parametrize(
    ("keys", "remark"),
    [
        (["trainer.max_steps=1"], "validation log loss is no better than a constant's"),
        (["trainer.max_steps=1", "+tasks.w={label:w,kind:regression}"], "validation w RMSE is no better than a const"),
        ([*LEARNS], "validation ran only at the end, and may still be improving. A higher trainer.epochs"),
        ([*LEARNS, "trainer.max_steps=20", "trainer.eval_every_steps=10"], "validation was still improving at the end"),
        ([*LEARNS, "schedule=cosine"], "A higher trainer.epochs in a new run may help"),
        ([*LEARNS, "trainer.epochs=30", "trainer.patience_evals=1"], None),
        ([*LEARNS, "trainer.epochs=12"], None),
    ],
)
def test_a_run_that_stopped_too_soon_says_so_and_names_auto(capsys, keys, remark):
    train(*keys)
    notes = [line for line in capsys.readouterr().out.splitlines() if "`recsys auto`" in line]
    assert [remark in line for line in notes] == [True] * bool(remark)
