"""Spares most tests Hydra's reading of conf/, which takes half as long as a toy run.

Each choice of shipped options is composed once, and Hydra then sets a test's keys on a copy. The command line, and the
tests of tests/config/, compose afresh.
"""

import copy
import functools
import re

import hydra
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser

from recsys.config.options import CONF

AFRESH = hydra.compose
_GROUPS = {path.parent.name for path in CONF.glob("*/*.yaml")}
_SHIPPED = {f"{path.parent.name}={path.stem}" for path in CONF.glob("*/*.yaml")}


@functools.lru_cache(64)
def _with_options(options):
    return AFRESH("config", list(options), return_hydra_config=True)


def compose(name, overrides, return_hydra_config):
    """Takes the place of `hydra.compose`."""
    options = tuple(one for one in overrides if one.removeprefix("+") in _SHIPPED)
    keys = [one for one in overrides if one not in options]
    if any(re.match(rf"[+~]*(hydra|_stored|({'|'.join(_GROUPS)})(?!\.|\w))", one) for one in keys):
        return AFRESH(name, overrides, return_hydra_config=return_hydra_config)
    config = copy.deepcopy(_with_options(options))
    ConfigLoaderImpl._apply_overrides_to_config(OverridesParser.create().parse_overrides(keys), config)
    return config
