"""The architectures, by name. A model file names one, and never a module to import."""

import inspect
import os
import runpy
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from simba.errors import SimbaError, suggestion
from simba.models.architecture import BUILT_IN, Architecture

FILES_VARIABLE, ENTRY_POINTS = "SIMBA_ARCHITECTURES", "simba.architectures"
GIVEN_BY_THE_DATA = ("layout", "persons", "coordinates", "classes")

Factory = Callable[..., Any]

_registered: dict[str, Factory] = {}


def register[AnyFactory: Factory](kind: str) -> Callable[[AnyFactory], AnyFactory]:
    """Makes a network's class known as `model.kind=<kind>`. A later one replaces it."""
    if not isinstance(kind, str) or kind in BUILT_IN:
        raise SimbaError(
            f'Register under a name of your own, as in @simba.register("mine"), not {kind}.'
        )

    def add(factory: AnyFactory) -> AnyFactory:
        try:
            inspect.signature(factory).bind_partial(**dict.fromkeys(GIVEN_BY_THE_DATA))
        except TypeError:
            raise SimbaError(
                f"{kind} must take the keywords {', '.join(GIVEN_BY_THE_DATA)}."
            ) from None
        _registered[kind] = factory
        return factory

    return add


@cache
def _run_once(file: str) -> None:
    if not (path := Path(file).expanduser()).is_file():
        raise SimbaError(f"The file of architectures {file} does not exist.")
    runpy.run_path(str(path))


def find_architecture(kind: str) -> Factory:
    if kind in BUILT_IN:
        module, name = BUILT_IN[kind].split(":")
        return getattr(import_module(module), name)
    for file in filter(None, os.environ.get(FILES_VARIABLE, "").split(os.pathsep)):
        _run_once(file)
    if kind not in _registered:
        installed = entry_points(group=ENTRY_POINTS)
        if kind not in installed.names:
            raise SimbaError(
                f"There is no architecture {kind}. Name the file that registers it with "
                f"--architectures FILE.py or {FILES_VARIABLE}, or in Python import it first. "
                + suggestion(kind, [*BUILT_IN, *_registered, *installed.names])
            )
        register(kind)(installed[kind].load())
    return _registered[kind]


def _typed(parameter: inspect.Parameter, value: Any) -> Any:
    """A command line gives text, so a value takes the type of its annotation or its default."""
    wanted = parameter.annotation
    if wanted is parameter.empty:
        wanted = Any if parameter.default in (None, parameter.empty) else type(parameter.default)
    try:
        return TypeAdapter(wanted).validate_python(value)
    except ValidationError as error:
        problem = error.errors()[0]["msg"]
        raise SimbaError(f"model.{parameter.name} cannot be {value!r}. {problem}.") from None


def keywords_for(model: Architecture) -> dict[str, Any]:
    """The architecture's own options, and those of the built-in sizes that it takes."""
    parameters = inspect.signature(find_architecture(model.kind), eval_str=True).parameters
    named = {name: p for name, p in parameters.items() if p.kind is not p.VAR_KEYWORD}
    sizes = model.model_dump(exclude={"kind", "options"})
    keywords = {k: v for k, v in sizes.items() if k in named or len(named) < len(parameters)}
    own = [name for name in named if name not in GIVEN_BY_THE_DATA]
    for key, value in model.options.items():
        if key not in own:
            hint = suggestion(key, own) if own else "It has no options."
            raise SimbaError(f"The architecture {model.kind} takes no model.{key}. {hint}")
        keywords[key] = _typed(named[key], value)
    for name in own:
        if name not in keywords and named[name].default is inspect.Parameter.empty:
            raise SimbaError(f"The architecture {model.kind} needs model.{name}=...")
    return keywords
