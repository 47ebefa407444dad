import gzip
import io
import socket
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from hyperbolic.probes import InputError, clear_cache, find_splits
from hyperbolic.probes.data.ud import RELEASE

NAME = "UD_Testish-Tiny"


@pytest.fixture
def archive(tmp_path, splits):
    path = tmp_path / "site" / NAME / f"archive/refs/tags/r{RELEASE}.tar.gz"
    path.parent.mkdir(parents=True)
    with tarfile.open(path, "w:gz") as members:
        for split, file in splits.items():
            members.add(file, f"{NAME}-r{RELEASE}/xx_tiny-ud-{split}.conllu")
        members.addfile(
            tarfile.TarInfo(f"{NAME}-r{RELEASE}/sources/old-train.conllu"), io.BytesIO()
        )
    return path


@pytest.fixture
def server(archive, tmp_path, monkeypatch):
    class Busy(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.send_error(server.refusals.pop()) if server.refusals else super().do_GET()

    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))
    handler = partial(Busy, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.refusals = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("HYPERBOLIC_UD_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


def test_a_name_is_downloaded_once(server, archive, splits):
    found = find_splits(NAME)
    assert all(found[split].read_bytes() == splits[split].read_bytes() for split in splits)
    archive.unlink()
    assert find_splits(NAME) == found


def test_clearing_a_download_leaves_the_users_files_and_it_comes_again(server):
    found = find_splits(NAME)
    (notes := found["dev"].with_name("notes.txt")).write_text("mine")
    assert len(clear_cache(everything=True)) == 1
    assert list(notes.parent.iterdir()) == [notes]
    assert find_splits(NAME) == found


def test_a_broken_download_leaves_nothing_behind(server, archive, cache):
    archive.write_bytes(archive.read_bytes()[:3000])
    with pytest.raises(InputError, match="cannot download"):
        find_splits(NAME)
    assert not list(cache.rglob("*.conllu"))


@pytest.mark.parametrize("level", [0, 9])
def test_an_archive_with_a_flipped_bit_is_refused(server, archive, cache, level):
    whole = gzip.compress(gzip.decompress(archive.read_bytes()), level)
    for at in range(20, len(whole) - 8, len(whole) // 8):
        archive.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(InputError, match="the archive is faulty"):
            find_splits(NAME)
    assert not list(cache.rglob("*.conllu"))


def test_a_server_that_stalls_is_given_up(server, monkeypatch):
    monkeypatch.setattr("hyperbolic.probes.data.ud._SILENT_SECONDS", 0.05)
    monkeypatch.setattr("pooch.downloaders.DEFAULT_TIMEOUT", None, raising=False)  # as in pooch 1.8
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("HYPERBOLIC_UD_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(InputError, match=r"no answer for 0\.05 seconds"):
            find_splits(NAME)


def test_a_busy_server_is_tried_again_a_few_times(server):
    server.refusals = [503] * 4
    with pytest.raises(InputError, match="HTTP status 503"):
        find_splits(NAME)
    server.refusals = [429, 503, 429]
    assert list(find_splits(NAME)) == ["train", "dev", "test"]


def test_an_unknown_name(server):
    with pytest.raises(InputError, match="no such treebank"):
        find_splits("UD_Testish-Other")


def test_with_no_network_it_says_what_to_put_where(server, cache):
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError, match="no connection") as caught:
        find_splits(NAME)
    assert f"r{RELEASE}.tar.gz" in str(caught.value)
    assert str(cache / "ud" / RELEASE / NAME) in str(caught.value)


@pytest.mark.parametrize("parts", [["a", "b"], ["a-1", "a-2", "b-1"], ["ca", "wt0"], ["1", "2"]])
def test_all_parts_of_a_split_are_read(tmp_path, splits, train, parts):
    (folder := tmp_path / "parts").mkdir()
    for name in "dev", *(f"train-{part}" for part in parts):
        (folder / f"de_hdt-ud-{name}.conllu").write_bytes(splits["dev"].read_bytes())
    assert train("--treebank", folder)["config"]["inputs"]["train"]["sentences"] == 30 * len(parts)


@pytest.mark.parametrize(
    "names",
    ["train train-a", "train-old train-new", "en-train-a fr-train-b", "train-a train-a.conllu"],
)
def test_versions_of_a_split_are_not_its_parts(tmp_path, names):
    for name in "dev", *names.split():
        (tmp_path / (f"{name}.gz" if "." in name else f"{name}.conllu")).touch()
    with pytest.raises(InputError, match="several train files"):
        find_splits(tmp_path)


def test_a_folder_needs_one_file_per_split(tmp_path):
    (tmp_path / "test-set-train.conllu").touch()
    with pytest.raises(InputError, match="no dev file"):
        find_splits(tmp_path)
    (tmp_path / "dev.conllx.gz").touch()
    assert list(find_splits(tmp_path)) == ["train", "dev"]
    (tmp_path / "other-dev.conllu").touch()
    with pytest.raises(InputError, match="several dev files"):
        find_splits(tmp_path)
