"""Trains one run after another in the same workers, which spares the tests many imports of TensorFlow."""

import sys
from pathlib import Path

from recsys.distribute.rank import serve
from recsys.training.workers import train_rank

serve(lambda peers: [train_rank(Path(folder), peers) for folder in sys.argv[1:]])
