"""Conversion between raw tables and feature matrices."""

from oneclass_jax.table.encoder import ColumnsLeftOut, FormatVotes, TableEncoder
from oneclass_jax.table.spelling import AmbiguousSpelling, Spelling

__all__ = ["AmbiguousSpelling", "ColumnsLeftOut", "FormatVotes", "Spelling", "TableEncoder"]
