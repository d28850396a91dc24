"""Embedding tables, which live outside the model and outside autodiff."""

from recsys.config.embedding import HashPolicy
from recsys.embedding.spec import Lookup, TableSpec
from recsys.embedding.tables import EmbeddingTables

__all__ = ["EmbeddingTables", "HashPolicy", "Lookup", "TableSpec"]
