"""Builds a run's settings from a config file and `key=value` overrides."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from simba.errors import SimbaError, suggestion
from simba.schema import read_yaml
from simba.settings import Config
from simba.storage.reading import read_streams

_PACKAGE = Path(__file__).parents[1]
# The wheel has the configs inside the package; a checkout has them beside it.
_FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
SHIPPED = {path.stem: path for path in sorted(_FOLDER.glob("*.yaml"))}
RECIPES = {path.stem: path for path in sorted(_FOLDER.glob("recipes/*.yaml"))}


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if nested else value
    return merged


def _read(name: str, folder: Path = Path(), seen: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A file's `base` key names the config that it starts from."""
    path = SHIPPED.get(name) or folder / Path(name).expanduser()
    if not path.is_file():
        raise SimbaError(f"{name} is not a config file or name. {suggestion(name, SHIPPED)}")
    if path.resolve() in seen:
        raise SimbaError(f"{path} is its own base.")
    values = read_yaml(path)
    base = values.pop("base", None)
    return _over(_read(str(base), path.parent, (*seen, path.resolve())) if base else {}, values)


def _over(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A `recipe` among the changes applies first, so that the others still count."""
    changes = dict(changes)
    if (recipe := changes.pop("recipe", None)) is not None:
        if (recipe := str(recipe)) not in RECIPES:
            raise SimbaError(f"There is no recipe {recipe}. {suggestion(recipe, RECIPES)}")
        base = _merged(base, read_yaml(RECIPES[recipe]))
    return _merged(base, changes)


def _override(argument: str) -> dict[str, Any]:
    key, equals, text = argument.partition("=")
    if not equals:
        raise SimbaError(f"Expected key=value, such as train.epochs=10, but got {argument}.")
    # Text stays text until the key's type is known, so `out=007` does not become 7.
    value: Any = None if text in ("", "null") else text
    for part in reversed(key.split(".")):
        value = {part: value}
    return value


def names_a_config(arguments: Sequence[str]) -> bool:
    return bool(arguments) and (
        "=" not in arguments[0]
        or (arguments[0].endswith((".yaml", ".yml")) and Path(arguments[0]).is_file())
    )


def load_config(arguments: Sequence[str]) -> Config:
    """`arguments` are `[CONFIG] [key=value ...]`."""
    named = names_a_config(arguments)
    name = arguments[0] if named else "demo"
    values = _merged({"out": f"runs/{Path(name).stem}"}, _read(name))
    overrides: dict[str, Any] = {}
    for argument in arguments[named:]:
        overrides = _merged(overrides, _override(argument))
    config = Config.parse(_over(values, overrides), name)
    if config.init:
        card = read_streams(Path(config.init).expanduser())[0].card
        inherited = card.model_dump(include={"model", "preprocess"})
        inherited |= {"streams": card.streams} if card.streams == ("all",) else {}
        config = Config.parse(_over(_merged(values, inherited), overrides), name)
    return config
