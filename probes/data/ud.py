"""Finds a treebank's train, dev and test files, and downloads Universal Dependencies treebanks."""

import gzip
import os
import re
import tarfile
import tempfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any

import pooch
import requests

from hyperbolic.probes.data.treebank import LIMIT
from hyperbolic.probes.errors import InputError, option
from hyperbolic.probes.store.disk import cache_folder
from hyperbolic.probes.store.locks import locked
from hyperbolic.probes.store.output_folder import OutputFolder

RELEASE = "2.16"
SPLITS = ("train", "dev", "test")
_DEFAULT_URL = "https://github.com/UniversalDependencies"
_NAME = re.compile(r"UD_\w+-\w+")
_TREEBANK_FILE = re.compile(r"[^.].*\.conll(u|x|up)?(\.gz|\.xz|\.bz2|\.zst)?", re.IGNORECASE)
# This matches one part of a split, such as xx-ud-train-a-1.conllu. A longer suffix, such as "old",
# marks another version of the file and not a part.
_PART = re.compile(r"(.*(?:train|dev|test))((?:[-_.]?\d+|[-_.](?:[a-z]{1,2}|part))+)\.conll.*")
_RETRIES, _SILENT_SECONDS = 3, 30
_ARCHIVE_ERRORS = tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError


def find_splits(treebank: str | Path) -> dict[str, Any]:
    """Find the train, dev and test files of a treebank, and download it if necessary.

    Args:
        treebank: A folder with files such as `xx-train.conllu`, or the name of a Universal
            Dependencies treebank, such as `UD_English-EWT`. A named treebank is downloaded into the
            cache on first use.

    Returns:
        A dict with the keys `train`, `dev` and, if there is a test file, `test`. Each value is a
        path, or a list of paths if the split comes in several parts.

    Raises:
        InputError: If the train or dev file is missing, several files could be the same split, or
            the download fails.
    """
    folder, advice = Path(treebank), f"name the files with {option('splits')}"
    if not folder.is_dir():
        if not _NAME.fullmatch(str(treebank)):
            hint = advice if folder.exists() else "no such folder"
            raise InputError(
                f"{treebank} is neither a folder nor a name like UD_English-EWT: {hint}"
            )
        folder = download(str(treebank))
    files = sorted(path for path in folder.iterdir() if _TREEBANK_FILE.fullmatch(path.name))
    found = {}
    for split in SPLITS:
        matches = [path for path in files if _split_of(path) == split]
        if len(matches) > 1 and not _are_parts(matches):
            names = ", ".join(path.name for path in matches)
            raise InputError(
                f"{folder} has several {split} files that are not parts of one ({names}): "
                f"in place of the folder, {advice}"
            )
        if matches:
            found[split] = matches if len(matches) > 1 else matches[0]
        elif split != "test":
            raise InputError(f"{folder} has no {split} file, like xx-{split}.conllu: {advice}")
    return found


def _are_parts(files: list[Path]) -> bool:
    """Return whether the files are distinct parts of one split, as `train-a` and `train-b` are."""
    parts = [found.groups() for file in files if (found := _PART.fullmatch(file.name.lower()))]
    return len(set(parts)) == len(files) and len({whole for whole, _ in parts}) == 1


def _split_of(path: Path) -> str | None:
    """Return the last of the words train, dev and test in a file's name, if it has any."""
    words = re.findall("[a-z]+", path.name.lower())
    return next((word for word in reversed(words) if word in SPLITS), None)


def download(name: str) -> Path:
    """Return the cache's folder for a treebank of `RELEASE`, after downloading it if necessary."""
    folder = cache_folder() / "ud" / RELEASE / name
    if _is_complete(folder):
        return folder
    base = os.environ.get("HYPERBOLIC_UD_URL", _DEFAULT_URL).rstrip("/")
    url = f"{base}/{name}/archive/refs/tags/r{RELEASE}.tar.gz"
    with locked(Path(f"{folder}.lock")), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        if not _is_complete(folder):
            try:
                OutputFolder(folder).write(_unpack(_fetch(url, scratch)))
            except (requests.RequestException, *_ARCHIVE_ERRORS) as error:
                raise InputError(
                    f"cannot download {name}: {_cause(error)}. "
                    f"Download {url} yourself, and put its .conllu files in {folder}"
                ) from error
    return folder


def _is_complete(folder: Path) -> bool:
    """Return whether the folder has treebank files, and lacks none that a download recorded.

    A download may have been killed, or `cache clear` may have left only the user's files behind.
    """
    has_splits = any(_TREEBANK_FILE.fullmatch(p.name) and _split_of(p) for p in folder.glob("*"))
    return has_splits and all((folder / name).exists() for name in OutputFolder(folder).written())


def _cause(error: Exception) -> str:
    """Describe in a few words why a download failed."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        status = error.response.status_code
        return (
            f"release {RELEASE} has no such treebank" if status == 404 else f"HTTP status {status}"
        )
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return f"no connection, or no answer for {_SILENT_SECONDS} seconds"
    return f"the archive is faulty ({error})" if isinstance(error, _ARCHIVE_ERRORS) else str(error)


def _fetch(url: str, folder: str) -> str:
    """Download a file into `folder`, with retries, and return its path."""
    base, _, name = url.rpartition("/")
    site = pooch.create(folder, base, registry={name: None}, retry_if_failed=_RETRIES)
    downloader = pooch.HTTPDownloader(True, chunk_size=1 << 16, timeout=_SILENT_SECONDS)
    return str(site.fetch(name, downloader=downloader))


def _unpack(archive: str) -> dict[str, bytes]:
    """Read the treebank files and the licence from an archive's top folder, keyed by base name.

    This avoids pooch's unpacking, which before Python 3.12 writes to any path that a member names.
    """
    files = {}
    with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r:") as members:
        for member in members:
            path = PurePosixPath(member.name)
            is_wanted = _TREEBANK_FILE.fullmatch(path.name) or path.name == "LICENSE.txt"
            if member.isfile() and len(path.parts) == 2 and is_wanted:
                if member.size > LIMIT.bytes:
                    raise tarfile.ReadError(f"{path.name} is past the limit for {LIMIT.kind}")
                source = members.extractfile(member)
                assert source is not None
                files[path.name] = source.read()
        # gzip checks its CRC only at the end of the stream, and tar stops reading before that.
        while stream.read(1 << 20):
            pass
    if not any(_split_of(Path(name)) for name in files):
        raise tarfile.ReadError("the archive holds no treebank files")
    return files
