"""Turns files, as people keep them, into text and JSON values."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import json5

from aliquot._core.base import AliquotError


class UnreadableError(AliquotError):
    def __init__(self, where: str, problem: str, fix: str) -> None:
        super().__init__(f"{where}{': ' if where else ''}{problem} {fix}")
        self.where, self.problem, self.fix = where, problem, fix


def decode(content: bytes) -> str:
    encoding = json.detect_encoding(content)
    try:
        text = codecs.decode(content, encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        problem = f"the text is not valid {encoding.removesuffix('-sig').upper()}."
        raise UnreadableError(f"line {line}", problem, "Save the file as UTF-8.") from error
    return re.sub(r"\r\n?", "\n", text.lstrip("\ufeff").rstrip("\x1a\0"))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise UnreadableError(name, "is given twice in one object.", "Keep one.")
    return dict(pairs)


def parse_json(text: str, parse_float: Callable[[str], object] = float) -> object:
    options: dict[str, Any] = {"parse_float": parse_float, "object_pairs_hook": _without_repeats}
    try:
        try:
            return json.loads(text, **options)
        except json.JSONDecodeError:
            # JSON5 adds // and /* */ comments and trailing commas, but is a thousand times slower.
            return json5.loads(re.sub(r"(?m)^[ \t]*#.*", "", text), **options)
    except (ValueError, RecursionError) as error:
        match = re.match(r"<string>:(\d+) (.*)", str(error), re.DOTALL)
        where, why = (f"line {match[1]}", match[2]) if match else ("", "it cannot be parsed")
        fix = "Look for a missing comma, quote or bracket there or just before."
        raise UnreadableError(where, f"this is not JSON: {why}.", fix) from error
