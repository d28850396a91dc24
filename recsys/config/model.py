"""Settings of the `model` group. Every key but `_target_` is an argument of the model's class."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from recsys.config.section import Count, Fraction, OneOrMore, Section, Text, mathematics

MAX_EMBEDDING_DIM = 4096


def _without_logit(widths: tuple[int, ...]) -> tuple[int, ...]:
    if widths[-1:] == (1,):
        raise ValueError(f"model.top_hidden ends in 1, but the logit is implied; write {list(widths[:-1])}")
    return widths


Widths = Annotated[tuple[Count, ...], OneOrMore]
Target = Annotated[Text, mathematics("The model's class.", alias="_target_")]
EmbeddingDim = Annotated[Count, Field(le=MAX_EMBEDDING_DIM), mathematics("Width of a feature's vector.")]
Pooling = Annotated[Literal["sum", "mean"], mathematics("How a bag of ids becomes one vector.")]
BottomHidden = Annotated[Widths, mathematics("Bottom MLP; a last layer of `embedding_dim` is implied.")]
CrossLayers = Annotated[Count, mathematics("How many cross layers.")]
CrossRank = Annotated[Count | None, mathematics("Rank of the cross layers; null: full.")]


class ModelSettings(Section):
    target: Target

    def arguments(self) -> dict[str, Any]:
        return self.model_dump(exclude={"target"})

    def most_layers(self) -> int | None:
        """That a pipeline could cut it into, whatever the data. None where only the built model can tell."""
        return None


class UserModel(ModelSettings):
    """A class of the user's, whose arguments are checked against its signature once it is imported."""

    model_config = ConfigDict(extra="allow")


class _Deep(ModelSettings):
    embedding_dim: EmbeddingDim
    top_hidden: Annotated[Widths, AfterValidator(_without_logit), mathematics("The MLP before the logit.")]
    dropout: Annotated[Fraction, mathematics("Share of that MLP's activations dropped in training.")] = 0.0
    batch_norm: Annotated[bool, mathematics("Normalise that MLP's layers before their ReLU.")] = False

    def most_layers(self) -> int:
        bottom = getattr(self, "bottom_hidden", None)
        others = 2 if isinstance(self, DeepFm) else hasattr(self, "cross_layers")
        return (0 if bottom is None else len(bottom) + 1) + others + len(self.top_hidden) + 1


class _Pooled(_Deep):
    pooling: Pooling = "sum"


class Dlrm(_Pooled):
    target: Target = "recsys.models.DLRM"
    bottom_hidden: BottomHidden
    interaction: Annotated[Literal["dot", "concat"], mathematics("Dot products, or the joined vectors.")] = "dot"


class DlrmDcnv2(_Pooled):
    target: Target = "recsys.models.DLRMDCNv2"
    bottom_hidden: BottomHidden
    cross_layers: CrossLayers
    cross_rank: CrossRank


class Dcn(_Pooled):
    target: Target = "recsys.models.DCN"
    cross_layers: CrossLayers


class Dcnv2(_Pooled):
    target: Target = "recsys.models.DCNv2"
    cross_layers: CrossLayers
    cross_rank: CrossRank
    structure: Annotated[Literal["stacked", "parallel"], mathematics("The MLP after the cross layers, or beside them.")]
    cross_experts: Annotated[Count | None, mathematics("Experts of `cross_rank` in a layer; null: no mixture.")] = None

    @model_validator(mode="after")
    def _experts_have_a_rank(self) -> Self:
        if self.cross_experts and not self.cross_rank:
            raise ValueError("model.cross_experts needs model.cross_rank, the rank of each expert")
        return self


class DeepFm(_Pooled):
    target: Target = "recsys.models.DeepFM"


class Fm(ModelSettings):
    target: Target = "recsys.models.FM"
    embedding_dim: EmbeddingDim
    pooling: Pooling = "sum"

    def most_layers(self) -> int:
        return 2


class Mlp(_Pooled):
    target: Target = "recsys.models.MLPModel"


class Logistic(ModelSettings):
    target: Target = "recsys.models.Logistic"
    pooling: Pooling = "sum"

    def most_layers(self) -> int:
        return 1


class DenseDemo(_Deep):
    target: Target = "recsys.models.DenseDemo"


MODELS: dict[str, type[ModelSettings]] = {
    "dlrm": Dlrm,
    "dlrm_dcnv2": DlrmDcnv2,
    "dcn": Dcn,
    "dcnv2": Dcnv2,
    "deepfm": DeepFm,
    "fm": Fm,
    "mlp": Mlp,
    "logistic": Logistic,
    "dense_demo": DenseDemo,
}
