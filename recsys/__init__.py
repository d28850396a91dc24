"""A declarative trainer for click-through recommenders.

Model blocks are in `recsys.models`, and tables for a loop of your own in `recsys.embedding`.
"""

from recsys.errors import RecsysError

__all__ = ["RecsysError"]
