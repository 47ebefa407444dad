"""Finds a treebank's train, dev and test files, downloading a Universal Dependencies release."""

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
# As in xx-ud-train-a-1.conllu. A longer word, such as "old", marks a version and not a part.
_PART = re.compile(r"(.*(?:train|dev|test))((?:[-_.]?\d+|[-_.](?:[a-z]{1,2}|part))+)\.conll.*")
_RETRIES, _SILENT_SECONDS = 3, 30
_DAMAGE = tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError


def find_splits(treebank: str | Path) -> dict[str, Any]:
    """The files of a folder, or of a name such as UD_English-EWT. The test file may be absent.

    A split has its path, or if it comes in parts a list of them.
    """
    folder, name_them = Path(treebank), f"name the files with {option('splits')}"
    if not folder.is_dir():
        if not _NAME.fullmatch(str(treebank)):
            hint = name_them if folder.exists() else "no such folder"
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
                f"in place of the folder, {name_them}"
            )
        if matches:
            found[split] = matches if len(matches) > 1 else matches[0]
        elif split != "test":
            raise InputError(f"{folder} has no {split} file, like xx-{split}.conllu: {name_them}")
    return found


def _are_parts(files: list[Path]) -> bool:
    parts = [found.groups() for file in files if (found := _PART.fullmatch(file.name.lower()))]
    return len(set(parts)) == len(files) and len({whole for whole, _ in parts}) == 1


def _split_of(path: Path) -> str | None:
    words = re.findall("[a-z]+", path.name.lower())
    return next((word for word in reversed(words) if word in SPLITS), None)


def download(name: str) -> Path:
    """The cache's folder for a treebank of the pinned release."""
    folder = cache_folder() / "ud" / RELEASE / name
    if _is_whole(folder):
        return folder
    base = os.environ.get("HYPERBOLIC_UD_URL", _DEFAULT_URL).rstrip("/")
    url = f"{base}/{name}/archive/refs/tags/r{RELEASE}.tar.gz"
    with locked(Path(f"{folder}.lock")), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        if not _is_whole(folder):
            try:
                OutputFolder(folder).write(_unpack(_fetch(url, scratch)))
            except (requests.RequestException, *_DAMAGE) as error:
                raise InputError(
                    f"cannot download {name}: {_cause(error)}. "
                    f"Download {url} yourself, and put its .conllu files in {folder}"
                ) from error
    return folder


def _is_whole(folder: Path) -> bool:
    """A download may have been killed, or cleared from among the user's own files."""
    has_splits = any(_TREEBANK_FILE.fullmatch(p.name) and _split_of(p) for p in folder.glob("*"))
    return has_splits and all((folder / name).exists() for name in OutputFolder(folder).written())


def _cause(error: Exception) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        status = error.response.status_code
        return (
            f"release {RELEASE} has no such treebank" if status == 404 else f"HTTP status {status}"
        )
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return f"no connection, or no answer for {_SILENT_SECONDS} seconds"
    return f"the archive is faulty ({error})" if isinstance(error, _DAMAGE) else str(error)


def _fetch(url: str, folder: str) -> str:
    base, _, name = url.rpartition("/")
    site = pooch.create(folder, base, registry={name: None}, retry_if_failed=_RETRIES)
    downloader = pooch.HTTPDownloader(True, chunk_size=1 << 16, timeout=_SILENT_SECONDS)
    return str(site.fetch(name, downloader=downloader))


def _unpack(archive: str) -> dict[str, bytes]:
    """The top folder's treebank files and licence, by base name alone.

    Before Python 3.12, pooch's own unpacking would write wherever a member's name leads.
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
        while stream.read(
            1 << 20
        ):  # gzip checks its CRC at the very end, which tar stops short of.
            pass
    if not any(_split_of(Path(name)) for name in files):
        raise tarfile.ReadError("the archive holds no treebank files")
    return files
