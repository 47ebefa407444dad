"""Finds a treebank's train, dev and test files, downloading a Universal Dependencies release."""

import os
import re
import tarfile
import tempfile
from pathlib import Path, PurePosixPath

import requests
from filelock import FileLock
from tqdm import tqdm

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.output_folder import OutputFolder
from hyperbolic.probes.storage import cache_folder

RELEASE = "2.16"
SPLITS = ("train", "dev", "test")
_DEFAULT_URL = "https://github.com/UniversalDependencies"
_NAME = re.compile(r"UD_\w+-\w+")
_TREEBANK_FILE = re.compile(r"[^.].*\.conll[ux]?(\.gz|\.xz|\.bz2)?", re.IGNORECASE)


def find_splits(treebank: str | Path) -> dict[str, Path]:
    """The files of a folder, or of a name such as UD_English-EWT. The test file may be absent."""
    folder = Path(treebank)
    if not folder.is_dir():
        if not _NAME.fullmatch(str(treebank)):
            hint = "use --train and --dev for files" if folder.exists() else "no such folder"
            raise InputError(
                f"{treebank} is neither a folder nor a name like UD_English-EWT: {hint}"
            )
        folder = download(str(treebank))
    files = sorted(path for path in folder.iterdir() if _TREEBANK_FILE.fullmatch(path.name))
    found = {}
    for split in SPLITS:
        matches = [path for path in files if _split_of(path) == split]
        if len(matches) > 1:
            names = ", ".join(path.name for path in matches)
            raise InputError(
                f"{folder} has several {split} files ({names}): name those to use with --train, "
                "--dev and --test, in place of --treebank"
            )
        if matches:
            found[split] = matches[0]
        elif split != "test":
            raise InputError(
                f"{folder} has no {split} file such as xx-ud-{split}.conllu: use --train and --dev"
            )
    return found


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
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        if not _is_whole(folder):
            try:
                _fetch(url, Path(scratch, "archive"))
                OutputFolder(folder).write(_unpack(Path(scratch, "archive")))
            except (requests.RequestException, tarfile.TarError, EOFError) as error:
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
    return "no connection" if isinstance(error, requests.ConnectionError) else str(error)


def _fetch(url: str, path: Path) -> None:
    with requests.get(url, stream=True, timeout=30) as response, path.open("wb") as file:
        response.raise_for_status()
        size = int(response.headers.get("Content-Length", 0)) or None
        with tqdm(desc="downloading", total=size, unit="B", unit_scale=True) as bar:
            for chunk in response.iter_content(1 << 16):
                bar.update(file.write(chunk))


def _unpack(archive: Path) -> dict[str, bytes]:
    """The top folder's treebank files and licence, by base name alone."""
    files = {}
    with tarfile.open(archive) as members:
        for member in members:
            path = PurePosixPath(member.name)
            is_wanted = _TREEBANK_FILE.fullmatch(path.name) or path.name == "LICENSE.txt"
            if member.isfile() and len(path.parts) == 2 and is_wanted:
                source = members.extractfile(member)
                assert source is not None
                files[path.name] = source.read()
    if not any(_split_of(Path(name)) for name in files):
        raise tarfile.ReadError("the archive holds no treebank files")
    return files
