import sys

import pytest

from recsys import RecsysError
from recsys.config.strategy import Mirrored
from recsys.distribute.cluster import Cluster
from recsys.distribute.launcher import launch


def on_three_ranks(check):
    launch([sys.executable, "-m", "tests.distribute.sharded_worker", check], Mirrored(), Cluster(size=3))


@pytest.mark.parametrize(
    "check", ["compare", "count_collectives", "skip_when_one_rank_overflows", "share_long_values_and_sum_mixed_types"]
)
def test_the_assertions_of_a_check_hold_on_every_rank(check):
    on_three_ranks(check)


@pytest.mark.afresh
def test_a_worker_that_cannot_start_is_not_taken_for_a_success():
    with pytest.raises(RecsysError, match="ranks 0, 1, 2 ended early with exit status 1"):
        on_three_ranks("no_such_check")
