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


def write_text(path: Path, text: str) -> None:
    """Replace `path` in one step."""
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("w", encoding="utf-8", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")
