"""The `plan` command: what a run would hold and send, for any number of workers, without its hardware or its data."""

import functools

from recsys.config.identity import sizes_in
from recsys.config.run import Settings
from recsys.config.sources import TextSource
from recsys.data.sources import data_shape
from recsys.distribute.cluster import find_cluster
from recsys.runs.opening import open_run_data
from recsys.runs.resuming import inherited_encoding
from recsys.runs.settling import settled
from recsys.runtime.machine import start_tensorflow
from recsys.tracking.terminal import Terminal
from recsys.training.launch import check_model_module
from recsys.training.rehearsal import is_rehearsal


def plan(settings: Settings) -> None:
    terminal, strategy = Terminal(), settings.strategy
    check_model_module(settings.model.target)
    settings = settled(settings, terminal.say)
    schema, rows = data_shape(settings, opened := functools.cache(lambda: open_run_data(settings, terminal.say)))
    ranks = 1 if strategy.kind == "single" else strategy.workers or find_cluster(strategy).size
    start_tensorflow()
    from recsys.models.sharing import with_shared_vocabularies
    from recsys.runtime.failures import plain_errors
    from recsys.training.planning import print_ranks, print_stages

    if isinstance(settings.data, TextSource) and not (settings.lacks_data or inherited_encoding(settings)):
        schema = with_shared_vocabularies(opened(), settings, terminal.say).schema
    source = "as expected_data describes them" if settings.lacks_data else f"of {settings.data.kind}"
    facts = {"data": f"{rows:,} training rows {source}"}
    with plain_errors(sizes_in(settings)):
        (print_stages if strategy.kind == "pipeline" else print_ranks)(settings, schema, rows, ranks, facts, terminal)
    terminal.say("Memory includes optimizer state and counts hash tables as full. Activations come on top.")
    if is_rehearsal(settings):
        terminal.say("This is the real run. With these settings `train` would only rehearse it.")
