"""A saved-model file: its text, its checksum, and its validation."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import jsonschema_rs

from steadfit.errors import SteadfitError
from steadfit.persistence.records.values import Record
from steadfit.rendering.files import PathLike

FORMAT_NAME = "steadfit-model"
FORMAT_VERSION = 1
SCHEMA_PATH = Path(__file__).with_name("model-v1.schema.json")
_MAX_LINE_LENGTH = 100
_MAX_MESSAGE_LENGTH = 200
_PICKLE_MAGIC = b"\x80"


def compute_checksum(document: Record) -> str:
    """Hash the values, so that indentation, key order and line endings may change."""
    content = {key: item for key, item in document.items() if key not in ("checksum", "versions")}
    text = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def format_document(document: Record) -> str:
    """Return indented JSON, with each array of scalars on one line."""
    return _format_value(document, "") + "\n"


def _format_value(value: Any, indent: str) -> str:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    if not any(isinstance(item, dict | list) for item in items):
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    inner_indent = indent + "  "
    parts = [_format_value(item, inner_indent) for item in items]
    opening, closing = "[]" if isinstance(value, list) else "{}"
    if isinstance(value, dict):
        parts = [f"{_format_value(k, '')}: {part}" for k, part in zip(value, parts, strict=True)]
    is_short = len(indent) + sum(len(part) + 2 for part in parts) <= _MAX_LINE_LENGTH
    if is_short and not any("\n" in part for part in parts):
        return opening + ", ".join(parts) + closing
    lines = ",\n".join(inner_indent + part for part in parts)
    return f"{opening}\n{lines}\n{indent}{closing}"


@contextmanager
def name_file_in_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except SteadfitError as error:
        raise SteadfitError(f"Cannot load {os.fsdecode(path)}. {error}") from error


def create_damage_error(cause: object) -> SteadfitError:
    return SteadfitError(f"The file is damaged: {cause}. Restore it, or save the model again.")


def read_document(path: PathLike) -> Record:
    """Return the content of `path`, which has a known version and matches the schema."""
    try:
        content = Path(os.path.expanduser(path)).read_bytes()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SteadfitError(f"It cannot be opened ({cause}).") from error
    document = _parse_json(content)
    if not isinstance(document, dict) or document.get("format") != FORMAT_NAME:
        raise SteadfitError(
            f'It is not a saved model: it is JSON without "format": "{FORMAT_NAME}". A model is '
            "written by fit.save or --save, and not by to_dict or --json."
        )
    version = document.get("format_version")
    if type(version) is int and version > FORMAT_VERSION:
        raise SteadfitError(
            f"It has format version {version}, and this release of steadfit reads up to version "
            f"{FORMAT_VERSION}. Upgrade steadfit."
        )
    try:
        _load_validator().validate(document)
    except jsonschema_rs.ValidationError as error:
        location = "/" + "/".join(map(str, error.instance_path))
        raise create_damage_error(f"at {location}, {error.message[:_MAX_MESSAGE_LENGTH]}") from None
    except ValueError as error:
        raise create_damage_error(error) from None
    if document["checksum"] not in (None, compute_checksum(document)):
        raise create_damage_error("a value has changed, so the checksum does not match")
    return document


def _parse_json(content: bytes) -> Any:
    def reject_constant(name: str) -> NoReturn:
        raise ValueError(f"{name} is not JSON")

    try:
        return json.loads(content, parse_constant=reject_constant)
    except (ValueError, RecursionError) as error:
        if not content.strip():
            raise SteadfitError("The file is empty.") from None
        if content.lstrip().startswith(b"{"):
            raise create_damage_error(f"it is truncated, or is not valid JSON ({error})") from None
        kind = "a pickle, which is never opened" if content[:1] == _PICKLE_MAGIC else "not JSON"
        raise SteadfitError(
            f"It is not a saved model: it is {kind}. A model is written by fit.save or --save."
        ) from None


@cache
def _load_validator() -> Any:
    schema = json.loads(SCHEMA_PATH.read_bytes())
    return jsonschema_rs.Draft202012Validator(schema, mask="the value")
