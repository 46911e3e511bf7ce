import hashlib

import pytest

from symnets.pipeline.catalogue import DATASETS, RemoteFile
from symnets.pipeline.data.download import RETRIES, fetch
from symnets.pipeline.errors import UserError

BODY = bytes(range(256)) * 100
CUT_OFF = (BODY[:999], len(BODY))


@pytest.fixture
def file(server):
    checksum = f"sha1:{hashlib.sha1(BODY).hexdigest()}"
    return RemoteFile("data.zip", checksum, (f"{server.url}/first/", f"{server.url}/second/"))


def test_a_file_is_downloaded_once_with_a_progress_bar(server, file, tmp_path, capsys):
    server.replies["/first/data.zip"] = [BODY]
    assert fetch(file, tmp_path / "new").read_bytes() == BODY
    assert "100%" in capsys.readouterr().err
    assert fetch(file, tmp_path / "new").read_bytes() == BODY
    assert len(server.requests) == 1


@pytest.mark.parametrize("fault", [503, CUT_OFF, b"<html>"], ids=["busy", "cut off", "wrong"])
def test_a_fault_is_retried_and_then_the_next_mirror_tried(server, file, tmp_path, fault):
    server.replies = {"/first/data.zip": [fault], "/second/data.zip": [fault, BODY]}
    assert fetch(file, tmp_path).read_bytes() == BODY
    assert server.requests == ["/first/data.zip"] * (RETRIES + 1) + ["/second/data.zip"] * 2


def test_norb_has_a_second_address():
    assert all(len(set(file.folders)) == 2 for file in DATASETS["norb"].files)


def test_the_users_mirror_comes_first(server, file, tmp_path):
    server.replies["/mine/data.zip"] = [BODY]
    fetch(file, tmp_path, [f"{server.url}/mine"])
    assert server.requests == ["/mine/data.zip"]


def test_failure_says_what_to_fetch_and_where_to_put_it(server, file, tmp_path):
    server.replies["/first/data.zip"] = [CUT_OFF]
    with pytest.raises(UserError) as error:
        fetch(file, tmp_path)
    assert f"Fetch {server.url}/first/data.zip or {server.url}/second/data.zip" in str(error.value)
    assert f"put it at {tmp_path / 'data.zip'}" in str(error.value)
    assert not list(tmp_path.iterdir())


def test_a_file_placed_by_hand_is_used_and_a_wrong_one_kept(server, file, tmp_path):
    path = tmp_path / "data.zip"
    path.write_bytes(BODY)
    assert fetch(file, tmp_path) == path
    path.write_bytes(BODY[:1000])
    with pytest.raises(UserError, match=r"(?s)cut off or is another file: its 1,000 bytes.*Fetch"):
        fetch(file, tmp_path)
    assert path.read_bytes() == BODY[:1000]
    assert not server.requests
