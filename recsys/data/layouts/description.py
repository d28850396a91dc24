"""The small JSON or YAML file that describes a layout's binary files."""

from pathlib import Path
from typing import Self

import yaml
from pydantic import BaseModel, ValidationError

from recsys.errors import RecsysError


class Description(BaseModel):
    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.is_file():
            raise RecsysError(f"{path} is missing; it gives the table sizes and the types of the binary files")
        try:
            text = path.read_text("utf-8-sig")
            return cls.model_validate_json(text) if path.suffix == ".json" else cls.model_validate(yaml.safe_load(text))
        except UnicodeDecodeError:
            raise RecsysError(f"{path} is not UTF-8 text; save it as that") from None
        except yaml.YAMLError as error:
            raise RecsysError(f"{path} is not YAML: {' '.join(str(error).split())}") from None
        except ValidationError as error:
            first = error.errors()[0]
            where = [".".join(map(str, first["loc"]))] if first["loc"] else []
            raise RecsysError(": ".join([str(path), *where, first["msg"]])) from None
