"""Derives the table of AutoInt's protocol, for +experiment=autoint_ml1m, from MovieLens 1M."""

import argparse
from pathlib import Path

import polars as pl


def derive(folder: Path) -> pl.DataFrame:
    users, movies = (pl.read_csv(folder / f"{name}.csv", infer_schema=False) for name in ("users", "movies"))
    ratings = pl.read_parquet(folder / "ratings.parquet").cast({"user_id": pl.String, "movie_id": pl.String})
    year, time = pl.col("title").str.extract(r"\((\d{4})\)\s*$").cast(pl.Int32), pl.col("timestamp")
    return (
        ratings.filter(pl.col("rating") != 3)
        .join(users, "user_id", maintain_order="left")
        .join(movies, "movie_id", maintain_order="left")
        .select(
            *("gender", "age", "occupation", "zip", "genres"),
            year=pl.when(year < 1970).then(year // 10 * 10).otherwise(year),
            time=(time - time.min()) / (time.max() - time.min()),
            liked=pl.col("rating") > 3,
        )
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with ratings.parquet, users.csv and movies.csv")
    parser.add_argument("output", type=Path, help="a file named .parquet")
    arguments = parser.parse_args()
    derive(arguments.folder).write_parquet(arguments.output)
