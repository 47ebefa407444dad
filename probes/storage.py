"""Where cached files lie, and how a file is written so that no reader sees half of it."""

import hashlib
import json
import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """`HYPERBOLIC_CACHE`, or else the user's cache folder."""
    chosen = os.environ.get("HYPERBOLIC_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("hyperbolic")


def content_hash(value: object) -> str:
    """SHA-256 of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def write_json(path: Path, value: object) -> None:
    """Replace `path` in one step."""
    partial = path.with_name(path.name + ".partial")
    with partial.open("w", encoding="utf-8") as file:
        json.dump(value, file, indent=2, ensure_ascii=False, allow_nan=False)
        file.write("\n")
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
