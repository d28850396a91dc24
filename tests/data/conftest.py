import pytest

from recsys.data.preparing import counts, fitting, pieces
from recsys.data.reading import fields, parquet, streams


@pytest.fixture
def divide(monkeypatch):
    """Makes small files take several spans, chunks and runs."""

    def divide(span=5000, chunk=1800, run=2000):
        monkeypatch.setattr(fields, "SPAN_BYTES", span)
        monkeypatch.setattr(streams, "CHUNK_CHARACTERS", chunk)
        monkeypatch.setattr(parquet, "CHUNK_VALUES", chunk // 10)
        monkeypatch.setattr(pieces, "GROUP_BYTES", run)
        monkeypatch.setattr(fitting, "MERGED_TOGETHER", 1)
        monkeypatch.setattr(counts, "BLOCK", 16)
        monkeypatch.setattr(counts, "FAN_IN", 3)

    return divide
