"""A made-up log of a video feed with two side tables, under the names of columns that KuaiRand has.

A user keeps to a favourite tag, which their history tells. New videos come out every day, so a model ages.
"""

import gzip
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from recsys.randomness import generator

FIRST_DAYS, LATER_DAYS = 7, 2
_START = datetime(2024, 1, 1, tzinfo=UTC)
_DAY_MS = 86_400_000
_TAGS = np.array(["comedy", "cooking", "games", "music", "news", "pets", "sports", "travel"])
_ACTIVITY = np.array(["low", "middle", "high"])
_TAB_SHARES, _TAB_LOGITS = [0.2, 0.7, 0.1], np.array([-0.8, 0.0, 0.6])
_DAYS_SHOWN = 6  # after a video's release


def write_example_log(folder: Path, events_per_day: int, seed: int) -> None:
    """Writes log/date=DAY/ and later/date=DAY/, users.csv.gz and videos.csv.gz."""
    random, days = generator(seed, "example log"), FIRST_DAYS + LATER_DAYS
    users, released_per_day = events_per_day // 8, max(2, events_per_day // 200)
    videos = released_per_day * (days + _DAYS_SHOWN)

    activity, favourite = random.randint(3, size=users), random.randint(len(_TAGS), size=users)
    eagerness, generosity = 0.4 * activity + random.normal(-0.4, 0.4, users), random.normal(0, 0.8, users)
    of_users = {"user_id": np.arange(users), "user_active_degree": _ACTIVITY[activity]}
    _write(folder / "users.csv.gz", pl.DataFrame(of_users | {"register_days": random.randint(1, 2000, users)}))

    author, tags = random.randint(videos // 6, size=videos), random.randint(len(_TAGS), size=(videos, 2))
    quality = random.normal(0, 0.4, videos)[author] + random.normal(0, 0.6, videos)
    duration_ms = (1000 * random.lognormal(3.4, 0.6, videos)).astype(np.int64)
    of_videos = {"video_id": np.arange(videos), "author_id": author}
    _write(
        folder / "videos.csv.gz", pl.DataFrame(of_videos | {"tag": [",".join(np.unique(_TAGS[two])) for two in tags]})
    )

    for day in range(days):
        start, rows = _START + timedelta(days=day), events_per_day
        since_midnight = np.sort(random.randint(_DAY_MS, size=rows))
        user = (users * random.random(rows) ** 1.5).astype(np.int64)
        video = released_per_day * day + random.randint(released_per_day * _DAYS_SHOWN, size=rows)
        tab, is_evening = random.choice(3, rows, p=_TAB_SHARES), since_midnight > 0.75 * _DAY_MS
        appeal = quality[video] + 2.0 * (tags[video] == favourite[user, None]).any(axis=1)
        clicked = random.logistic(size=rows) < appeal + eagerness[user] + _TAB_LOGITS[tab] + 0.4 * is_evening - 1.1
        liked = clicked & (random.logistic(size=rows) < 0.6 * appeal + generosity[user] - 2.4)
        watched = np.where(clicked, 0.5 + 0.1 * appeal, 0.05).clip(0.02) * random.lognormal(0, 0.3, rows)
        events = {
            "user_id": user,
            "video_id": video,
            "time_ms": 1000 * int(start.timestamp()) + since_midnight,
            "tab": tab,
            "duration_ms": duration_ms[video],
            "is_click": clicked.astype(np.int8),
            "is_like": liked.astype(np.int8),
            "play_time_ms": (watched * duration_ms[video]).astype(np.int64),
        }
        partition = folder / ("log" if day < FIRST_DAYS else "later") / f"date={start.date()}"
        _write(partition / "part-0.csv.gz", pl.DataFrame(events))


def _write(path: Path, table: pl.DataFrame) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(table.write_csv().encode(), compresslevel=1, mtime=0))
