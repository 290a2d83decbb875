import hashlib
import io
import os
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from serving import serving

from graphc.utils import download
from graphc.utils.download import get_path_from_url

DATA = b"weights" * 20_000
MD5 = hashlib.md5(DATA).hexdigest()


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path / "served") as running:
        (running.folder / "w.bin").write_bytes(DATA)
        yield running


def write_archive(path, names):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name in names:
                archive.writestr(name, name)
        return
    with tarfile.open(path, "w:gz") as archive:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = len(name)
            archive.addfile(member, io.BytesIO(name.encode()))


def test_a_file_is_fetched_once_and_again_when_it_is_damaged(server, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(download, "WEIGHTS_HOME", str(tmp_path / "a/b"))
    for _ in range(2):
        path = Path(download.get_weights_path_from_url(server.url + "w.bin", MD5))
    assert (path, path.read_bytes(), len(server.requests)) == (tmp_path / "a/b/w.bin", DATA, 1)
    assert "100%" in capsys.readouterr().err
    path.write_bytes(b"damaged")
    assert download.md5file(download.get_weights_path_from_url(server.url + "w.bin", MD5)) == MD5
    get_path_from_url(server.url + "w.bin", path.parent, check_exist=False)
    assert len(server.requests) == 3


def test_a_reply_that_breaks_off_is_tried_again(server, tmp_path):
    server.cuts = 2
    assert Path(get_path_from_url(server.url + "w.bin", tmp_path / "cache")).read_bytes() == DATA


@pytest.mark.parametrize(
    ("name", "md5", "cuts", "words"), [("w.bin", "0" * 32, 0, MD5), ("no", None, 0, "404"), ("w.bin", None, 3, "3 of")]
)
def test_a_failure_says_why_and_leaves_nothing(server, tmp_path, name, md5, cuts, words):
    server.cuts = cuts
    with pytest.raises(RuntimeError, match=words):
        get_path_from_url(server.url + name, tmp_path / "cache", md5)
    assert os.listdir(tmp_path / "cache") == []


def test_of_several_callers_one_downloads_and_all_find_it_unpacked(server, tmp_path):
    write_archive(server.folder / "d.tgz", [f"d/{k}" for k in range(30)])
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda _: len(os.listdir(get_path_from_url(server.url + "d.tgz", tmp_path / "c"))), range(4))
        assert (list(found), len(server.requests)) == ([30] * 4, 1)


@pytest.mark.parametrize("suffix", [".zip", ".tgz"])
@pytest.mark.parametrize(
    ("names", "result", "under"), [(["a"], "a", ""), (["v1.0/a", "v1.0/b/c"], "v1.0", ""), (["a", "b"], "x", "x")]
)
def test_an_archive_gets_a_folder_unless_it_has_one_name(server, tmp_path, suffix, names, result, under):
    write_archive(server.folder / f"x{suffix}", names)
    url, cache = f"{server.url}x{suffix}", tmp_path / "cache"
    assert get_path_from_url(url, cache, decompress=False) == str(cache / f"x{suffix}")
    for _ in range(2):
        assert get_path_from_url(url, cache) == str(cache / result)
        assert [(cache / under / name).read_text() for name in names] == names
        (cache / under / names[-1]).unlink()


@pytest.mark.parametrize("suffix", [".zip", ".tgz"])
def test_an_archive_writes_nothing_outside_its_folder(tmp_path, suffix):
    (tmp_path / "in").mkdir()
    for name in ("../out", "a/../../../out", str(tmp_path / "out")):
        write_archive(path := tmp_path / f"in/x{suffix}", ["a/fine", name])
        with pytest.raises(ValueError, match="outside"):
            download._decompress(str(path))
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]


def test_links_are_left_out(tmp_path):
    with tarfile.open(tmp_path / "x.tar", "w") as archive:
        link = tarfile.TarInfo("d/up")
        link.type, link.linkname = tarfile.SYMTYPE, "../.."
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("d/up/file"))
    with pytest.warns(UserWarning, match="1 links"):
        download._decompress(str(tmp_path / "x.tar"))
    assert (tmp_path / "d/up/file").resolve() == tmp_path / "d/up/file"


def test_other_addresses_and_files_are_refused(server, tmp_path):
    for url in ((server.folder / "w.bin").as_uri(), server.url):
        with pytest.raises(ValueError, match="url must"):
            get_path_from_url(url, tmp_path)
    with pytest.raises(TypeError, match="not a tar or zip"):
        download._decompress(str(server.folder / "w.bin"))


def test_each_host_has_one_endpoint():
    assert download._get_unique_endpoints(["b:2", "a:9", "b:1"]) == {"a:9", "b:1"}
