"""Settings of the commands that train nothing new."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from recsys.config.dialect import LocalPath
from recsys.config.features import Name, Names
from recsys.config.report import Report
from recsys.config.section import Count, CountOrZero, Section, Text, execution
from recsys.config.sources import Delimiter, Layout, Paths, Quotes

_INPUT = "Raw or binary rows: a file, glob or folder, or a list of them."


class MovedTable(Section):
    path: Annotated[Paths, execution("A side table to read in place of the run's.")]


class Reading(Section):
    """How the input is saved, where that differs from the run's own files."""

    layout: Annotated[Layout | None, execution("Layout of binary input; null: as the run's, or as its names show.")] = (
        None
    )
    columns: Annotated[Names | None, execution("Column names, for text without a header; null: as the run's.")] = None
    delimiter: Annotated[Delimiter | None, execution("Separates fields; null: as the run's.")] = None
    decimal_comma: Annotated[bool | None, execution("Read 1,5 as 1.5; null: as the run's.")] = None
    quotes: Annotated[Quotes | None, execution("Whether fields may be quoted; null: as the run's.")] = None
    separator: Annotated[Text | None, execution("Splits text into a bag, where the run read lists.")] = None
    join: Annotated[dict[Name, MovedTable], execution("Newer side tables, as in `+data.join.NAME.path=FILE`.")] = Field(
        {}
    )


class UsingRun(Section):
    run_dir: Annotated[LocalPath, execution("The run's folder.")]
    step: Annotated[CountOrZero | None, execution("The checkpoint to use; null: the best, or else the last.")] = None


class Scoring(UsingRun):
    data: Reading = Reading(join={})
    events: Annotated[Paths | None, execution("The log that histories come from; null: the run's last events.")] = None
    batch_size: Annotated[Count, Field(le=2**22), execution("Rows scored at once.")] = 4096


class Measuring(Scoring):
    input: Annotated[Paths | None, execution(_INPUT)] = None
    split: Annotated[Literal["valid", "test"] | None, execution("The run's own rows, in place of `input`.")] = None
    group: Annotated[Name | None, execution("The column for GAUC; null: the run's `data.group`.")] = None
    quantiles: Annotated[Count, Field(ge=2, le=100), execution("Into how many segments numbers are cut.")] = 10

    @model_validator(mode="after")
    def _names_its_rows(self) -> Self:
        if bool(self.input) == bool(self.split):
            what = "input and split are both set" if self.input else "input is not set"
            raise ValueError(f"{what}; give input=FILE, or split=test or split=valid for the run's own rows")
        given = [f"data.{key}" for key in self.data.model_dump(exclude_defaults=True)]
        given += [key for key in ("group", "events") if getattr(self, key)]
        if self.split and given:
            raise ValueError(f"{given[0]} is for input=FILE; a split is read as the run read it")
        return self


class Evaluate(Measuring):
    by: Annotated[Name | None, execution("Also measure each segment of this column, which need not be a feature.")] = (
        None
    )

    @model_validator(mode="after")
    def _cuts_a_column(self) -> Self:
        if not self.by and self.quantiles != Measuring.model_fields["quantiles"].default:
            raise ValueError("quantiles says how the numbers of a column are cut, so it needs by=COLUMN")
        return self


class Explaining(Measuring):
    by: Annotated[Names, execution("Columns besides the features among which to look for the worst segments.")] = ()
    repeats: Annotated[Count, Field(le=100), execution("How often each feature is shuffled.")] = 3
    max_rows: Annotated[Count, execution("Larger inputs are sampled down to this many rows.")] = 50_000
    seed: Annotated[CountOrZero, execution("Fixes the sample and the shuffles.")] = 0


class Explain(Explaining):
    output: Annotated[LocalPath, execution("The folder for explain.html and explain.json.")]


class Predict(Scoring):
    input: Annotated[Paths, execution(_INPUT)]
    output: Annotated[LocalPath, execution("A file named .csv or .parquet.")]
    id_columns: Annotated[Names, execution("Columns of the input to copy beside the scores.")] = ()


class Export(UsingRun):
    output: Annotated[LocalPath, execution("A new folder, or for `vectors` a file named .parquet.")]
    format: Annotated[
        Literal["saved_model", "sok", "sok_legacy", "vectors"],
        execution("The model, its tables, or some ids' vectors."),
    ] = "saved_model"
    check_input: Annotated[Text | None, execution("A raw file to check the export on; null: one of the run's.")] = None
    mlflow: Annotated[bool, execution("Also log the SavedModel to MLflow.")] = False
    feature: Annotated[Name | None, execution("For `vectors`: the feature to export.")] = None
    input: Annotated[Paths | None, execution("For `vectors`: raw files with that column.")] = None
    seen_only: Annotated[bool, execution("For `vectors`: leave out the ids that training never met.")] = False

    @model_validator(mode="after")
    def _keys_fit_the_format(self) -> Self:
        if self.format != "saved_model" and (self.mlflow or self.check_input):
            raise ValueError("mlflow and check_input are for format=saved_model")
        if self.format != "vectors" and (self.feature or self.input or self.seen_only):
            raise ValueError("feature, input and seen_only are for format=vectors")
        if self.format == "vectors" and not (self.feature and self.input):
            raise ValueError(
                "format=vectors needs feature=NAME, and input=FILE with the ids, which a run keeps only hashed"
            )
        if self.format == "vectors" and not self.output.lower().endswith(".parquet"):
            raise ValueError(f"output: {self.output} must be named .parquet")
        return self


class MovedData(Section):
    path: Annotated[Paths | None, execution("Where the run's data is now; null: where it was.")] = None
    valid_path: Annotated[Paths | None, execution("Where its validation data is now.")] = None
    test_path: Annotated[Paths | None, execution("Where its test data is now.")] = None
    join: Annotated[
        dict[Name, MovedTable], execution("Where its side tables are now: `+data.join.NAME.path=FILE`.")
    ] = Field({})


class Rerun(Section):
    run_dir: Annotated[Text, execution("The run's folder.")]
    output: Annotated[LocalPath | None, execution("The new run's folder; null: a fresh one under outputs/.")] = None
    data: MovedData = MovedData(join={})


class Generate(Section):
    output: Annotated[LocalPath, execution("A new folder.")]
    events_per_day: Annotated[Count, Field(ge=100, le=10**7), execution("Users and videos grow with it.")] = 8000
    seed: Annotated[CountOrZero, execution("Fixes every value.")] = 0


COMMAND_KEYS: dict[str, type[Section]] = {
    "evaluate": Evaluate,
    "predict": Predict,
    "explain": Explain,
    "export": Export,
    "report": Report,
    "rerun": Rerun,
    "generate": Generate,
}
