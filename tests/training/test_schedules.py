import pytest

from recsys.config.schedule import Cosine, Plateau, WarmupPoly
from recsys.training.schedules import create_schedule

MLPERF = WarmupPoly(
    warmup_steps=2750, decay_start_step=49315, decay_steps=27772, power=2, min_lr=1e-7, reference_batch_size=55296
)


@pytest.mark.parametrize(
    ("settings", "batch_size", "expected"),
    [
        (MLPERF, 55296, {1: 24 / 2750, 1375: 12, 2750: 24, 49315: 24, 49315 + 13886: 6, 77087: 1e-7, 10**6: 1e-7}),
        (MLPERF, 65536, {1160: 12, 2320: 24, 41609: 24, 41609 + 11716: 6, 65041: 1e-7}),  # 2320.3, 41609.5, 23432.6
        (WarmupPoly(warmup_steps=20, power=1, min_lr=3), 8, {1: 3, 10: 12, 60: 12, 99: 3}),
        (Cosine(warmup_steps=10), 8, {5: 12, 10: 24, 40: 18, 55: 12, 100: 0, 101: 0}),
    ],
)
def test_rates_worked_by_hand(settings, batch_size, expected):
    schedule = create_schedule(settings, 24, 100, batch_size)
    assert {step: schedule.rate(step) for step in expected} == pytest.approx(expected)


def test_plateau_cuts_after_its_patience_down_to_its_floor():
    schedule, rates = create_schedule(Plateau(factor=0.5, patience_evals=2, min_lr=3), 8, 100, 8), []
    for gained in (True, False, True, False, False, False, False):
        schedule.observe(gained)
        rates.append(schedule.rate(1))
    assert rates == [8, 8, 8, 8, 4, 4, 3]
