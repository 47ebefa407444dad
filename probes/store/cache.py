"""Lists and clears what the cache holds."""

import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hyperbolic.probes.errors import InputError, option
from hyperbolic.probes.store.atomic import PARTIAL
from hyperbolic.probes.store.disk import cache_folder
from hyperbolic.probes.store.locks import BusyError, locked
from hyperbolic.probes.store.output_folder import OutputFolder

logger = logging.getLogger(__name__)

# An entry of vectors has two locks: one for its writer, and one that all who need it share.
WRITER, USERS = "lock", "users"
_ID_LENGTH = 12
# Where a hash in its path shows a file to be ours, by the folder above. Elsewhere a ledger does.
_NAMED_BY_HASH = {
    "features": r"entry\.json|lock|users|vectors\.(f32|bf16)",
    "tense": r"[0-9a-f]{32}\.safetensors",
}
_SAID = {
    "dtype": "from {dtype}",
    "cache_dtype": "stored in {cache_dtype}",
    "start_token": "with a start token",
}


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
        raise InputError(
            f"say what to clear: ids, {option('model')} or {option('everything', True)}"
        )
    entries = list_cache()
    if unknown := set(ids) - {entry.id for entry in entries}:
        raise InputError(f"the cache has no entry {min(unknown)}")
    names = {model, str(Path(model).resolve())} if model else set()
    of_model = [e for e in entries if e.model and {e.model, e.model.partition("@")[0]} & names]
    if model and not of_model:
        raise InputError(f"the cache has no vectors of {model}")
    chosen = [entry for entry in entries if everything or entry.id in ids or entry in of_model]
    for entry in chosen:
        try:
            for lock in filter(Path.exists, (entry.path / USERS, entry.path / WRITER)):
                with locked(lock, wait=False):
                    pass
        except BusyError:
            raise InputError(f"nothing was cleared: {entry.id} is being written or read") from None
    cleared = [entry for entry in chosen if _remove(entry.path)]
    for folder in (entry.path for entry in chosen if entry.path.exists()):
        logger.warning(f"{folder} stays: nothing shows that hyperbolic wrote what is left")
    return cleared


def evict(folder: Path, is_due: Callable[[], bool]) -> None:
    """Remove an entry of vectors if it `is_due`, unless some process is using it."""
    if is_due():
        with suppress(BusyError), locked(folder / USERS, wait=False):
            if is_due():  # Another process may have finished it meanwhile.
                _remove(folder)


def _remove(folder: Path) -> bool:
    """Whether anything went. The users' lock goes last, since it keeps newcomers waiting."""
    for path in sorted(own := _written_files(folder), key=lambda path: path.name == USERS):
        path.unlink()
    OutputFolder(folder).remove_if_empty()
    return bool(own)


def _entries(root: Path) -> Iterator[CacheEntry]:
    """Only folders with files of ours: the cache may be one that holds other things too."""

    def folders(pattern: str) -> list[Path]:
        return sorted(path for path in root.glob(pattern) if path.is_dir() and _written_files(path))

    vectors = map(_vectors, folders("features/" + "[0-9a-f]" * 32))
    yield from sorted(vectors, key=lambda entry: entry.content)
    for stage in ("corpus", "skipgram", "autoencoder", "checkpoint", "probe"):
        for path in folders(f"tense/{stage}"):
            yield CacheEntry(f"tense/{stage}", path, _size(path), "a stage of tense studies")
    for path in sorted(filter(Path.is_dir, root.glob("ud/*/UD_*"))):  # perhaps put there by hand
        size = _size(path, list(path.iterdir()))
        yield CacheEntry(f"{path.parent.name}/{path.name}", path, size, "a treebank")
    for path in folders("synthetic"):
        yield CacheEntry(path.name, path, _size(path), "the demos' sentences")


def _written_files(folder: Path) -> list[Path]:
    if (pattern := _NAMED_BY_HASH.get(folder.parent.name)) is None or folder.name == "synthetic":
        return OutputFolder(folder).unchanged_files()
    own = re.compile(f"({pattern})({PARTIAL})?")
    # Sorted, entry.json comes first. It must go first, since it vouches for the rest.
    return sorted(path for path in folder.iterdir() if own.fullmatch(path.name) and path.is_file())


def _vectors(path: Path) -> CacheEntry:
    try:
        state = json.loads((path / "entry.json").read_bytes())
        control = " (untrained)" if state["revision"].endswith("untrained") else ""
        content = "{model}{0}, layer {layer:2}, {words} words".format(control, **state)
        content += "".join(
            f", {said}".format(**state) for key, said in _SAID.items() if key in state
        )
    except (OSError, ValueError, KeyError, TypeError):
        return CacheEntry(path.name[:_ID_LENGTH], path, _size(path), "unfinished vectors")
    return CacheEntry(path.name[:_ID_LENGTH], path, _size(path), content, state["model"])


def _size(folder: Path, files: Sequence[Path] = ()) -> int:
    return sum(512 * path.lstat().st_blocks for path in files or _written_files(folder))
