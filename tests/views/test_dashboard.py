"""The dashboard's guard, its own pages, and how it follows a study."""

import math
import shutil

import pytest
from in_process import Client
from stores import add_trial, new_store, searched

from hpo import InputError
from hpo.job import Outcome
from hpo.views.web import mirror
from hpo.views.web.dashboard import Dashboard, is_loopback, server


@pytest.fixture(autouse=True)
def no_pause_between_refreshes(monkeypatch):
    monkeypatch.setattr(mirror, "MAX_BUSY_SHARE", math.inf)


def client_of(folders, token=None):
    return Client(Dashboard(lambda: folders, token))


def states(client, study_id=0):
    return [trial["state"] for trial in client.json(f"/api/studies/{study_id}")["trials"]]


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *[(host, 200) for host in ("localhost:9", "127.0.0.1:8080", "[::1]:8080")],
        *[(host, 403) for host in ("example.com", "localhost.example.com", "[", "")],
    ],
)
def test_without_a_token_only_loopback_names_are_answered(host, status):
    reply = client_of([]).get("/api/studies", HTTP_HOST=host)
    assert (reply.status, reply.headers["X-Frame-Options"]) == (status, "DENY")


def test_an_address_that_others_can_reach_is_no_loopback():
    assert not any(map(is_loopback, ("0.0.0.0", "[::]", "10.0.0.1")))


def test_with_a_token_only_its_holder_is_answered():
    client = client_of([], token="right")
    for request in ({}, {"QUERY_STRING": "token=wrong"}, {"HTTP_COOKIE": "opt-hpo-token=wrong"}):
        refused = client.get("/api/studies", **request)
        assert refused.status == 401
        assert "right" not in str(refused)
    first = client.get("/api/studies", QUERY_STRING="token=right", HTTP_HOST="example.com")
    cookie = first.headers["Set-Cookie"].partition(";")[0]
    assert first.status == client.get("/api/studies", HTTP_COOKIE=cookie).status == 200


@pytest.mark.parametrize("method", ["DELETE", "PUT", "POST"])
def test_it_is_read_only(method):
    client = client_of([searched().folder])
    assert client.get("/api/studies/0", REQUEST_METHOD=method).status == 405
    assert len(states(client)) == 7


def test_the_start_page_is_the_only_study_or_the_list():
    folders = [searched().folder]
    client = client_of(folders)
    assert client.get("/").headers["Location"] == "/dashboard/studies/0"
    folders.append(new_store(name="other").folder)
    assert client.get("/").headers["Location"] == "/dashboard"


def test_a_trials_note_links_to_its_whole_log():
    store = searched()
    log = store.folder / "trials/3/log.txt"
    log.parent.mkdir(parents=True)
    log.write_text("```\nlast words\n")
    client = client_of([store.folder])
    note = client.json("/api/studies/0")["trials"][3]["note"]["body"]
    assert note.startswith("```text\nOSError: no data\n")
    assert note.endswith("(/studies/0/3.log))\n\n````text\n```\nlast words\n````")
    assert client.get("/studies/0/3.log").text == log.read_text()
    for path in ("0/2.log", "0/99.config", "0/study.log", "1/report.html"):
        assert client.get(f"/studies/{path}").status == 404


def test_the_mirror_follows_a_study_as_trials_start_and_end():
    def mirrored():
        copy.refresh()
        return [(trial.state.name, trial.value) for trial in copy.storage.get_all_trials(0)]

    store = new_store()
    copy = mirror.Mirror(lambda: [store.folder])
    add_trial(store, None)
    assert mirrored() == [("RUNNING", None)]
    store.finish(0, Outcome("complete", 1.0))
    add_trial(store, Outcome("diverged"))
    assert mirrored() == [("COMPLETE", 1.0), ("PRUNED", None)]


def test_a_new_study_takes_the_place_of_the_one_that_was_set_aside():
    folder = searched().folder
    client = client_of([folder])
    assert len(states(client)) == 7
    folder.rename("studies/space.1")
    add_trial(new_store(), 1.0)
    assert client.get("/").headers["Location"] == "/dashboard/studies/1"
    assert states(client, 1) == ["Complete"]


def test_a_damaged_study_is_named_once_and_the_others_are_shown(caplog):
    folder = searched().folder
    damaged = shutil.copytree(folder, folder.with_name("damaged"))
    (damaged / "study.log").write_text("?\n")
    client = client_of([damaged, folder])
    assert len(states(client)) == len(states(client)) == 7
    assert caplog.text.count("damaged/study.log: line 1 is damaged") == 1


def test_a_port_that_is_taken_is_bad_input():
    first, address = server(list, "127.0.0.1", 0)
    with first:
        port = first.server_port
        assert address == f"http://127.0.0.1:{port}/"
        with pytest.raises(
            InputError, match=f"cannot listen on 127.0.0.1:{port}: .* another --port"
        ):
            server(list, "127.0.0.1", port)
