"""`python -m tests.distribute.impatient ...` is recsys, with a launcher that waits less once faulty.py has struck.

Until then the whole of strategy.timeout_seconds holds, which a busy machine may need for its first step.
"""

from pathlib import Path

from recsys import cli
from recsys.distribute.supervisor import Supervisor

_overdue = Supervisor._overdue
Supervisor._overdue = lambda self, seconds: _overdue(self, seconds * (20 if Path("struck").exists() else 1))
cli.main()
