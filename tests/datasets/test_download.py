import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

import pytest

from mmref.cli.main import main
from mmref.datasets import archives, download

from .annotation_files import coco_name, mentions, write_refer_set


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, asked = self.server, self.headers["Range"]
        server.ranges.append(asked)
        content = server.files.get(unquote(self.path[1:]))
        start = int(asked[len("bytes=") : -1]) if asked and server.resumes else 0
        if content is None or start >= len(content):
            self.send_error(404 if content is None else 416)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start : server.stops.pop(0) if server.stops else None])

    def log_message(self, *args):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Stands in for the official hosts. `stops` lists the bytes at which replies break off."""
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.ranges, server.stops, server.resumes = {}, [], [], True
    for name in download.URLS:
        write_refer_set(tmp_path / "host", name, "unc", {"val": [7]}, photos="photos")
        folder = tmp_path / "host" / ("photos" if name == "train2014" else name)
        members = {f"{name}/{file.name}": file.read_bytes() for file in folder.iterdir()}
        server.files[f"{name}.zip"] = zipped(members)
    server.url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(download, "URLS", {n: f"{server.url}/{n}.zip" for n in download.URLS})
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield server
    server.shutdown()
    server.server_close()


def test_the_default_fills_a_root_that_reads_and_fetches_nothing_twice(server, tmp_path):
    assert main(["download"]) == main(["download"]) == 0
    assert len(server.ranges) == 4
    root = tmp_path / "data/refer"
    assert {item.name for item in root.iterdir()} == {"images", "refcoco", "refcoco+", "refcocog"}
    assert [row[1] for row in mentions(root, photos=True)] == [coco_name(7)] * 6


@pytest.mark.parametrize("resumes", [True, False])
def test_a_broken_connection_is_carried_on(server, tmp_path, resumes):
    server.stops, server.resumes = [100, 300], resumes
    assert main(["download", "refcoco+", "--to", "out", "--mirror", server.url, "--keep-zips"]) == 0
    assert server.ranges == [None, "bytes=100-", "bytes=300-"]
    assert (tmp_path / "out/downloads/refcoco+.zip").read_bytes() == server.files["refcoco+.zip"]


def test_a_later_run_resumes_one_that_gave_up(server, tmp_path, capsys):
    server.stops = [200] * 4
    assert main(["download", "refcoco"]) == 1
    assert "Run the command again to resume" in capsys.readouterr().err
    assert not (tmp_path / "data/refer/refcoco").exists()
    server.ranges.clear()
    assert main(["download", "refcoco"]) == 0
    assert server.ranges == ["bytes=200-"]


def test_a_part_that_is_already_whole_is_used(server, tmp_path):
    (tmp_path / "downloads").mkdir()
    (tmp_path / "downloads/refcoco.zip.part").write_bytes(server.files["refcoco.zip"])
    assert main(["download", "refcoco", "--to", "."]) == 0
    assert len(mentions(tmp_path / "refcoco")) == 2


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda content: None, "404"),
        (lambda content: b"<html>Busy</html>", "not a whole zip"),
        (lambda content: content.replace(b"mug", b"jug"), "not a whole zip"),
    ],
)
def test_a_bad_reply_leaves_nothing_behind(server, tmp_path, capsys, spoil, cause):
    server.files["refcoco.zip"] = spoil(server.files["refcoco.zip"])
    assert main(["download", "refcoco"]) == 1
    assert cause in capsys.readouterr().err
    assert not any(item.is_file() for item in (tmp_path / "data").rglob("*"))


def test_own_zips_need_no_server_and_overwrite_nothing(server, tmp_path):
    (tmp_path / "mine (1).zip").write_bytes(server.files["refcoco.zip"])
    assert main(["download", "--zip", "mine (1).zip"]) == 0
    (tmp_path / "data/refer/refcoco/instances.json").write_text("edited")
    assert main(["download", "--zip", "mine (1).zip"]) == 0
    assert (tmp_path / "data/refer/refcoco/instances.json").read_text() == "edited"
    assert server.ranges == [] and (tmp_path / "mine (1).zip").exists()


@pytest.mark.parametrize(
    ("member", "cause"),
    [
        ("refcoco/../../../stray", "outside its folder"),
        ("refcoco\\..\\..\\..\\stray", "outside its folder"),
        ("{}/stray", "outside its folder"),
        ("other/stray", "none of the folders"),
        ("refcoco/large", "unpacks to over 5 bytes"),
    ],
)
def test_an_unsafe_or_unknown_zip_is_refused_whole(tmp_path, capsys, monkeypatch, member, cause):
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 5)
    file = tmp_path / "bad.zip"
    file.write_bytes(zipped({member.format(tmp_path): b"content"}))
    assert main(["download", "--zip", str(file), "--to", str(tmp_path / "a/b/c")]) == 1
    assert cause in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [file]


def test_a_link_or_an_unbounded_compression_is_refused(tmp_path, capsys):
    link, packed = zipfile.ZipInfo("refcoco/link"), zipfile.ZipInfo("refcoco/packed")
    link.external_attr, packed.compress_type = 0o120777 << 16, zipfile.ZIP_BZIP2
    for member, cause in ((link, "outside its folder"), (packed, "compressed in a rare way")):
        (tmp_path / "bad.zip").write_bytes(zipped({member: b"../.."}))
        assert main(["download", "--zip", f"{tmp_path}/bad.zip", "--to", f"{tmp_path}/root"]) == 1
        assert cause in capsys.readouterr().err
    assert not (tmp_path / "root").exists()


def test_a_reply_past_the_limit_is_dropped(server, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(download, "MAX_UNPACKED_BYTES", 5)
    assert main(["download", "refcoco"]) == 1
    assert "sends over 5 bytes" in capsys.readouterr().err
    assert not list(tmp_path.glob("data/**/*.zip*"))
