import contextlib
import json
import shutil
from pathlib import Path

import pytest
import yaml

from recsys.composition import compose
from recsys.errors import RecsysError
from tests.toys import TOY, train


@pytest.fixture(scope="package")
def real(tmp_path_factory):
    """Two rates with two seeds each, a run that diverges, and a rehearsal."""
    root = tmp_path_factory.mktemp("real")
    with contextlib.chdir(root):
        for lr in (0.02, 0.2):
            for seed in (0, 1):
                train(f"optimizer.lr={lr}", f"seed={seed}", "trainer.epochs=3", f"run_dir=runs/lr{lr}/seed{seed}")
        train("rehearsal=true", "run_dir=runs/rehearsal")
        with pytest.raises(RecsysError):
            train("optimizer=sgd", "optimizer.lr=1e30", "run_dir=runs/diverged")
    return root / "runs"


@pytest.fixture(scope="package")
def composed():
    """Composing is slow, and the keys that the tests vary most can be put in afterwards."""
    known = {}

    def values(overrides):
        if overrides not in known:
            known[overrides] = compose([*TOY, "rehearsal=false", *overrides]).as_dict()
        return dict(known[overrides])

    return values


@pytest.fixture
def copy(real, composed):
    """Makes runs/PATH from a real run: `overrides` and `settings` alter its config, and the rest its other files."""

    def copy(path, *overrides, seed=0, valid=None, test=None, result=(), provenance=(), **settings):
        folder = Path("runs", path)
        shutil.copytree(real / "lr0.2/seed0", folder, ignore=shutil.ignore_patterns("checkpoints", "encoding"))
        values = composed(overrides) | {"seed": seed}
        for key, value in settings.items():
            values[key] = values[key] | value if isinstance(value, dict) and "kind" not in value else value
        mark = (folder / "config.yaml").read_text().splitlines(keepends=True)[0]
        (folder / "config.yaml").write_text(mark + yaml.safe_dump(values))
        stored = json.loads((folder / "result.json").read_text())
        for split, scores in (("valid", valid), ("test", test)):
            stored[split] |= scores if isinstance(scores, dict) else {} if scores is None else {"auc": scores}
        (folder / "result.json").write_text(json.dumps(stored | dict(result)))
        origin = json.loads((folder / "provenance.json").read_text())
        (folder / "provenance.json").write_text(
            json.dumps(origin | {"code_revision": "a" * 40, "code_digest": ""} | dict(provenance))
        )
        return folder

    return copy
