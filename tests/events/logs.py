"""A small made-up log with two side tables, and in plain Python what its rows must become."""

import csv
import random
from pathlib import Path

import numpy as np

from recsys.composition import compose
from recsys.data.sources import open_data
from recsys.data.vocabulary import vocabulary_path
from tests.toys import all_rows

START = 1_700_000_000
BASE = [
    "data=table",
    "data.path=log",
    "data.label=click",
    "data.time=time",
    "data.split=time",
    "data.dense=[number]",
    "data.categorical=[user,item,kind,tags,city]",
    "+data.features.tags.separator=';'",
    "tracking.mlflow=false",
    "+data.join.items={path:items.csv,key:item}",
    "+data.join.users={path:users.csv,key:user}",
]
HISTORIES = [
    "+data.histories.seen={of:item,by:user,keep_last:4}",
    "+data.histories.kinds={of:kind,by:user,keep_last:4}",
    "+data.histories.liked={of:tags,by:user,where:click,keep_last:3}",
]
KEYS = [*BASE, *HISTORIES]


def made_up(seed=0, rows=300, users=12, items=25):
    """Times repeat, some users and items are missing, and the side tables lack some."""
    generator = random.Random(seed)

    def maybe(value):
        return "" if generator.random() < 0.05 else value

    log = [
        {
            "click": generator.randrange(2),
            "time": START + 600 * generator.randrange(rows // 4),
            "user": maybe(f"u{generator.randrange(users)}"),
            "item": maybe(generator.randrange(1, items)),
            "number": number,
        }
        for number in range(rows)
    ]
    of_items = [
        {"item": item, "kind": maybe(f"k{item % 5}"), "tags": ";".join(generator.sample("abcdefg", item % 4))}
        for item in range(3, items)
    ]
    return log, of_items, [{"user": f"u{user}", "city": f"c{user % 3}"} for user in range(1, users)]


def write_csv(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def write(log, items, users, files=3):
    for old in Path("log").glob("*"):
        old.unlink()
    for part in range(files):
        write_csv(f"log/{part}.csv", log[part::files])
    write_csv("items.csv", items)
    write_csv("users.csv", users)


def joined(rows, items, users):
    of_items, of_users = {one["item"]: one for one in items}, {one["user"]: one for one in users}
    empty = {"kind": "", "tags": "", "city": ""}
    return [empty | of_items.get(row["item"], {}) | of_users.get(row["user"], {}) | row for row in rows]


def expected(log, items, users, rows=None):
    """Returns the rows (by default the log's own) with their joined columns and histories."""
    events, found = joined(log, items, users), []
    for row in joined(log if rows is None else rows, items, users):
        own = [one for one in events if one["user"] == row["user"] != "" and one["time"] < row.get("time", 2**62)]
        seen = sorted(own, key=lambda one: (one["time"], one["item"] or 2**62))[-4:]
        liked = sorted((one for one in own if one["click"]), key=lambda one: (one["time"], one["tags"] or "~"))[-3:]
        histories = {"seen": [one["item"] for one in seen], "kinds": [one["kind"] for one in seen]}
        found.append(row | histories | {"liked": [one["tags"] for one in liked]})
    return found


def prepared(*overrides):
    settings = compose(["data.standardize=false", *overrides])  # so that `number` tells the rows apart
    said = []
    return open_data(settings.data, said.append, None, settings.tasks), said


def keys_by_number(data):
    """Returns each prepared row's features, as keys. It needs data.encoding=raw or vocabularies that hold every id."""
    schema, found = data.schema, {}
    places, numbers = schema.places(), data.encoding.vocabularies()
    for split, dataset in data.datasets.items():
        batch = all_rows(dataset)
        for row in range(batch.rows):
            found[int(batch.dense[row, 0])] = own = {"split": split}
            for feature in schema.features:
                if feature.jagged:
                    spans = batch.bag_spans[row, places[feature.name]]
                    bags = [batch.bag_values[start:stop] for start, stop in spans]
                else:
                    bags = [(ids := batch.ids[row, places[feature.name]])[ids >= 0]]
                if feature.name in numbers:
                    keys = np.r_[0, -1, np.load(vocabulary_path(data.folder, numbers[feature.name]))]
                    bags = [keys[bag] for bag in bags]
                own[feature.name] = [bag.tolist() for bag in bags if len(bag)] if feature.of_bags else bags[0].tolist()
    return found


def as_keys(row):
    """Returns what `keys_by_number` must give for an expected row."""
    from farmhash import Fingerprint64

    def key(value):
        return 0 if value == "" else 1 + Fingerprint64(str(value)) % (2**63 - 1)

    def bag(text):
        return [key(one) for one in text.split(";")]

    single = {name: [key(row[name])] for name in ("user", "item", "kind", "city")}
    histories = {name: [key(one) for one in row[name]] for name in ("seen", "kinds")}
    return single | histories | {"tags": bag(row["tags"]), "liked": [bag(one) for one in row["liked"]]}
