"""The base of every typed, validated record: settings, layouts and file headers."""

import json
from pathlib import Path
from typing import Any, ClassVar, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from simba.checksum import damaged
from simba.errors import SimbaError, suggestion


def _split_list(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return [item.strip(" '\"") for item in value.strip("[] ").split(",") if item.strip()]


# Lets a list be typed as `a,b` or `[a,b]`.
TypedList = BeforeValidator(_split_list)


class Record(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @classmethod
    def keys_in_full(cls) -> list[str]:
        """Every key, with dots for the nested ones."""
        keys = []
        for name, field in cls.model_fields.items():
            inner = field.annotation
            if isinstance(inner, type) and issubclass(inner, Record):
                keys += [f"{name}.{key}" for key in inner.keys_in_full()]
            else:
                keys.append(name)
        return keys

    @classmethod
    def parse(cls, values: Any, origin: object) -> Self:
        """Validates `values`; an error names `origin` and the key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(part for part in first["loc"] if isinstance(part, str))
            problem = first["msg"].removeprefix("Value error, ")
            if first["type"] == "extra_forbidden":
                problem = cls._unknown_key(key, first["input"])
            elif key and first["type"] != "missing" and not isinstance(first["input"], dict):
                problem = f"{key} cannot be {first['input']!r}. {problem}."
            else:
                problem = f"{key}: {problem}.".removeprefix(": ")
            raise SimbaError(f"{origin}: {problem}") from None

    @classmethod
    def _unknown_key(cls, key: str, value: Any) -> str:
        while isinstance(value, dict) and value:
            inner, value = next(iter(value.items()))
            key = f"{key}.{inner}"
        known = cls.keys_in_full()
        elsewhere = [full for full in known if full.split(".")[-1] == key.split(".")[-1]]
        hint = f"Did you mean {elsewhere[0]}?" if elsewhere else suggestion(key, known)
        return f"unknown key {key}. {hint}"

    def differences(self, other: Self) -> list[str]:
        """The keys whose values differ, each as `key: mine -> other's`."""
        found = []
        for name in type(self).model_fields:
            mine, theirs = getattr(self, name), getattr(other, name)
            if isinstance(mine, Record) and isinstance(theirs, Record):
                found += [f"{name}.{inner}" for inner in mine.differences(theirs)]
            elif mine != theirs:
                found.append(f"{name}: {mine!s:.60} -> {theirs!s:.60}")
        return found


class Versioned(Record):
    """The header of a stored file. A subclass raises `format` when its format changes."""

    format: int = 1
    checksum_since: ClassVar[int] = 1
    """The first format whose files have a checksum."""

    @classmethod
    def from_json(cls, text: str | bytes, origin: object, verified: bool) -> Self:
        current = cls.model_fields["format"].default
        try:
            values = json.loads(text)
            newer = values["format"] > current
        except (ValueError, KeyError, TypeError):
            raise SimbaError(f"{origin} has a damaged header.") from None
        if newer:
            raise SimbaError(f"{origin} has format {values['format']}: upgrade Simba to open it.")
        if values["format"] >= cls.checksum_since and not verified:
            raise damaged(origin)
        return cls.parse(values | {"format": current}, origin)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise SimbaError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(values, dict):
        raise SimbaError(f"{path} must hold `key: value` lines.")
    return values
