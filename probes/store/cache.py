"""Lists, clears and evicts the entries of the cache, for `hyperbolic cache` and for sweeps."""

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

# An entry of vectors has two lock files. Its writer holds the first exclusively. Every process that
# needs the entry holds the second in shared mode, which prevents eviction.
WRITER, USERS = "lock", "users"
_ID_LENGTH = 12
# In these parts of the cache, a file's path contains a hash, which proves that hyperbolic wrote it.
# The patterns match the names of such files. Elsewhere, `.written.json` is the proof.
_NAMED_BY_HASH = {
    "features": r"entry\.json|lock|users|vectors\.(f32|bf16)",
    "tense": r"[0-9a-f]{32}\.safetensors",
}
# These phrases describe the optional keys of `entry.json` in the listing.
_PHRASES = {
    "dtype": "from {dtype}",
    "cache_dtype": "stored in {cache_dtype}",
    "start_token": "with a start token",
    "spacing": "of the text as written",
    "window": "in windows of {window}",
}


@dataclass(frozen=True)
class CacheEntry:
    """One item in the cache, such as a layer's word vectors or a downloaded treebank.

    Attributes:
        id: The name by which `clear_cache` removes the entry.
        path: Its folder.
        bytes: The space that it takes on disk.
        content: A short description of what it holds.
        model: The model or file that its word vectors came from, or None for any other entry.
    """

    id: str
    path: Path
    bytes: int
    content: str
    model: str | None = None


def list_cache() -> list[CacheEntry]:
    """List the cache, which is in `HYPERBOLIC_CACHE` or else in the user's cache folder.

    Returns:
        The entries for word vectors, stages of tense studies, downloaded treebanks and the
        synthetic treebank, in that order.
    """
    return list(_entries(cache_folder()))


def clear_cache(
    ids: Sequence[str] = (), *, model: str | None = None, everything: bool = False
) -> list[CacheEntry]:
    """Remove entries from the cache. Only files that hyperbolic wrote are deleted.

    Args:
        ids: The ids of the entries to remove, as `list_cache` gives them.
        model: A model's name or folder, all of whose word vectors are removed. A name without
            `@REVISION` matches every revision.
        everything: Whether to remove all entries.

    Returns:
        The entries from which files were deleted.

    Raises:
        InputError: If nothing is selected, an id or the model is not in the cache, or another
            process is using a selected entry. Nothing is removed in these cases.
    """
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


def evict(folder: Path, should_evict: Callable[[], bool]) -> None:
    """Remove an entry of vectors if `should_evict()` is true and no process is using it."""
    if should_evict():
        with suppress(BusyError), locked(folder / USERS, wait=False):
            if should_evict():  # Another process may have finished it meanwhile.
                _remove(folder)


def _remove(folder: Path) -> bool:
    """Delete the files that hyperbolic wrote in a folder, and return whether there were any.

    The `USERS` lock is deleted last, since it makes other processes wait until the rest is gone.
    """
    for path in sorted(files := _written_files(folder), key=lambda path: path.name == USERS):
        path.unlink()
    OutputFolder(folder).remove_if_empty()
    return bool(files)


def _entries(root: Path) -> Iterator[CacheEntry]:
    """Yield the cache's entries, and skip unrelated folders, which the same root may also hold."""

    def folders(pattern: str) -> list[Path]:
        return sorted(path for path in root.glob(pattern) if path.is_dir() and _written_files(path))

    vectors = map(_vector_entry, folders("features/" + "[0-9a-f]" * 32))
    yield from sorted(vectors, key=lambda entry: entry.content)
    for stage in ("corpus", "skipgram", "autoencoder", "checkpoint", "probe"):
        for path in folders(f"tense/{stage}"):
            yield CacheEntry(f"tense/{stage}", path, _size(path), "a stage of tense studies")
    # A treebank is listed even if the user put it there.
    for path in sorted(filter(Path.is_dir, root.glob("ud/*/UD_*"))):
        size = _size(path, list(path.iterdir()))
        yield CacheEntry(f"{path.parent.name}/{path.name}", path, size, "a treebank")
    for path in folders("synthetic"):
        yield CacheEntry(path.name, path, _size(path), "the demos' sentences")


def _written_files(folder: Path) -> list[Path]:
    """Return the files in a cache folder that hyperbolic provably wrote."""
    if (pattern := _NAMED_BY_HASH.get(folder.parent.name)) is None or folder.name == "synthetic":
        return OutputFolder(folder).unchanged_files()
    ours = re.compile(f"({pattern})({PARTIAL})?")
    # Sorting puts entry.json first. It must be deleted first, since it marks the vectors as valid.
    return sorted(path for path in folder.iterdir() if ours.fullmatch(path.name) and path.is_file())


def _vector_entry(path: Path) -> CacheEntry:
    """Describe an entry of word vectors from its `entry.json`."""
    try:
        state = json.loads((path / "entry.json").read_bytes())
        control = " (untrained)" if ", untrained" in state["revision"] else ""
        content = "{model}{0}, layer {layer:2}, {words} words".format(control, **state)
        content += "".join(
            f", {phrase}".format(**state) for key, phrase in _PHRASES.items() if key in state
        )
    except (OSError, ValueError, KeyError, TypeError):
        return CacheEntry(path.name[:_ID_LENGTH], path, _size(path), "unfinished vectors")
    return CacheEntry(path.name[:_ID_LENGTH], path, _size(path), content, state["model"])


def _size(folder: Path, files: Sequence[Path] = ()) -> int:
    """Return the disk space of `files`, or by default of the files that hyperbolic wrote."""
    return sum(512 * path.lstat().st_blocks for path in files or _written_files(folder))
