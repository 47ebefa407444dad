"""Lists and clears what the cache holds."""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.storage import cache_folder

_ID_LENGTH = 12


@dataclass(frozen=True)
class CacheEntry:
    """`bytes` is the space on disk. Only word vectors have a `model`."""

    id: str
    path: Path
    bytes: int
    content: str
    model: str | None = None


def list_cache() -> list[CacheEntry]:
    return list(_entries(cache_folder()))


def clear_cache(
    ids: Sequence[str] = (), *, model: str | None = None, everything: bool = False
) -> list[CacheEntry]:
    """Remove entries by id, the word vectors of a model, or everything. Returns what went."""
    if not (ids or model or everything):
        raise InputError("say what to clear: ids, --model or --all")
    entries = list_cache()
    if unknown := set(ids) - {entry.id for entry in entries}:
        raise InputError(f"the cache has no entry {min(unknown)}")
    names = {model, str(Path(model).resolve())} if model else set()
    if model and not any(entry.model in names for entry in entries):
        raise InputError(f"the cache has no vectors of {model}")
    chosen = [entry for entry in entries if everything or entry.id in ids or entry.model in names]
    for entry in chosen:
        try:
            if (entry.path / "lock").exists():
                FileLock(entry.path / "lock").acquire(blocking=False).lock.release()
        except Timeout:
            raise InputError(f"nothing was cleared: {entry.id} is being written") from None
    for entry in chosen:
        (entry.path / "entry.json").unlink(missing_ok=True)  # first, as it vouches for the rest
        shutil.rmtree(entry.path)
    return chosen


def _entries(root: Path) -> Iterator[CacheEntry]:
    """Only the project's own folders: the cache may be one that holds other things too."""

    def folders(pattern: str) -> list[Path]:
        return sorted(path for path in root.glob(pattern) if path.is_dir())

    yield from sorted(
        map(_vectors, folders("features/" + "[0-9a-f]" * 32)), key=lambda entry: entry.content
    )
    for stage in ("corpus", "skipgram", "autoencoder", "checkpoint", "probe"):
        for path in folders(f"tense/{stage}"):
            yield CacheEntry(f"tense/{stage}", path, _size(path), "a stage of tense studies")
    for path in folders("ud/*/UD_*"):
        yield CacheEntry(f"{path.parent.name}/{path.name}", path, _size(path), "a treebank")
    for path in folders("synthetic"):
        yield CacheEntry(path.name, path, _size(path), "the demos' sentences")


def _vectors(path: Path) -> CacheEntry:
    try:
        state = json.loads((path / "entry.json").read_bytes())
        control = " (untrained)" if state["revision"].endswith("untrained") else ""
        content = "{model}{0}, layer {layer:2}, {words} words".format(control, **state)
    except (OSError, ValueError, KeyError, TypeError):
        return CacheEntry(path.name[:_ID_LENGTH], path, _size(path), "unfinished vectors")
    return CacheEntry(path.name[:_ID_LENGTH], path, _size(path), content, state["model"])


def _size(folder: Path) -> int:
    return sum(512 * path.stat().st_blocks for path in folder.rglob("*") if path.is_file())
