"""Reads the TOML file of a language, and names what is wrong in it."""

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
    """A table of the file. Each value is checked as it is taken."""

    def __init__(self, values: Mapping[str, Any], place: str) -> None:
        self._values, self._place, self._taken = values, place, set[str]()

    def error(self, fault: str) -> InputError:
        return InputError(f"{self._place}: {fault}")

    def refuse_others(self) -> None:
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
        """In lower case, with spaces between them. They may be given so, or as a list."""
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
        found = self._take(key, list, f"tables, each under [[{key}]]", None)
        if not found or not all(isinstance(table, dict) for table in found):
            raise self.error(f"{key} must be one or more tables, each under [[{key}]]")
        return [Keys(table, f"{self._place}: [[{key}]] {at}") for at, table in enumerate(found, 1)]

    def texts(self, key: str) -> dict[str, str]:
        table = self.table(key)
        return {name.lower(): table.text(name).lower() for name in table._values}

    def substitutions(self, key: str) -> tuple[tuple[str, str], ...]:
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
        self._taken.add(key)
        if (value := self._values.get(key, default)) is None:
            raise self.error(f"{key} is missing")
        if not isinstance(value, kind):
            raise self.error(f"{key} must be {wanted}, got {value!r}")
        return value


def read_language_file(path: Path) -> tuple[Keys, str]:
    """Its outermost table, and its SHA-256."""
    with open_input(path, _LIMIT) as file:
        return Keys(read_toml(file), str(path)), file.sha256()
