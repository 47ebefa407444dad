"""Reads the TOML file that describes a language, with errors that name the faulty key.

The tokenizer takes its spelling rules from this file, and the tense study its labelling rules.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hyperbolic.probes.data.textfile import MB, Limit, open_input
from hyperbolic.probes.data.toml_file import read_toml, suggestion
from hyperbolic.probes.errors import InputError, check_among

SHIPPED = {
    code: Path(__file__).with_name("languages") / f"{code}.toml"
    for code in ("en", "es", "fr", "it", "de")
}
_LIMIT = Limit("a language file", MB)


class Keys:
    """One TOML table of a language file, whose methods each read a key and check its type.

    A `default` of None makes a key required. `place` names the file and the table in messages.
    """

    def __init__(self, values: Mapping[str, Any], place: str) -> None:
        self._values, self._place, self._taken = values, place, set[str]()

    def error(self, problem: str) -> InputError:
        """Return an error whose message starts with the file and the table."""
        return InputError(f"{self._place}: {problem}")

    def refuse_others(self) -> None:
        """Raise an error if the table has a key that no method has read."""
        for key in self._values:
            if key not in self._taken:
                hint = suggestion(key, self._taken)
                hint = hint or "; a key belongs to the last [table] above it"
                raise self.error(f"there is no key {key!r}{hint}")

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self._take(key, bool, "true or false", default))

    def text(self, key: str, default: str | None = None, choices: Sequence[str] = ()) -> str:
        value = str(self._take(key, str, "text", default))
        if default is None and not value.strip():
            raise self.error(f"{key} is empty")
        if choices and key in self._values:
            check_among(f"{self._place}: {key}", [value], choices)
        return value

    def words(self, key: str, default: str | None = None, choices: Sequence[str] = ()) -> str:
        """Read a list or a string of words, and return them in lower case, joined by spaces."""
        value = self._take(key, (list, str), "a list of words", default)
        if not all(isinstance(word, str) for word in value):
            raise self.error(f"{key} must be a list of words, got {value!r}")
        words = (value if isinstance(value, str) else " ".join(value)).lower()
        found = words.replace(",", " ").split()
        check_among(f"{self._place}: {key}", found, choices or found)
        return " ".join(found)

    def table(self, key: str) -> "Keys":
        return Keys(self._take(key, dict, "a table", {}), f"{self._place}: {key}")

    def tables(self, key: str) -> list["Keys"]:
        """Read a required array of tables."""
        found = self._take(key, list, f"tables, each under [[{key}]]", None)
        if not found or not all(isinstance(table, dict) for table in found):
            raise self.error(f"{key} must be one or more tables, each under [[{key}]]")
        return [Keys(table, f"{self._place}: [[{key}]] {at}") for at, table in enumerate(found, 1)]

    def texts(self, key: str) -> dict[str, str]:
        """Read a table of strings, and return its keys and values in lower case."""
        table = self.table(key)
        return {name.lower(): table.text(name).lower() for name in table._values}

    def substitutions(self, key: str) -> tuple[tuple[str, str], ...]:
        """Read a list of `[pattern, replacement]` pairs, and check that `re.sub` accepts them."""
        pairs = self._take(key, list, "a list of [pattern, replacement]", [])
        for pair in pairs:
            if not isinstance(pair, list) or list(map(type, pair)) != [str, str]:
                raise self.error(f"{key} must be a list of [pattern, replacement], got {pair!r}")
            try:
                re.sub(pair[0], pair[1], "")
            except (re.error, IndexError) as error:
                raise self.error(f"{key}: {pair!r} is no substitution: {error}") from error
        return tuple(map(tuple, pairs))

    def _take(self, key: str, kind: type | tuple[type, ...], wanted: str, default: Any) -> Any:
        """Mark a key as read, and return its value. `wanted` describes `kind` in messages."""
        self._taken.add(key)
        if (value := self._values.get(key, default)) is None:
            raise self.error(f"{key} is missing")
        if not isinstance(value, kind):
            raise self.error(f"{key} must be {wanted}, got {value!r}")
        return value


def read_language_file(path: Path) -> tuple[Keys, str]:
    """Return the file's top-level table and its SHA-256."""
    with open_input(path, _LIMIT) as file:
        return Keys(read_toml(file), str(path)), file.sha256()
