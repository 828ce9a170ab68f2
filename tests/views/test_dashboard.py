"""The dashboard's guard, its addresses, and how it follows a study. These need no browser."""

import json
import shutil
import socket
from pathlib import Path
from wsgiref.util import setup_testing_defaults

import optuna
import optuna_dashboard
import pytest
from in_process import command
from stores import add_trial, new_store, searched
from support import ROOT

from hpo.job import Outcome
from hpo.study.catalog import Catalog
from hpo.study.lookup import folders_in, with_forerunners
from hpo.study.view import read_view
from hpo.views.web.dashboard import application
from hpo.views.web.guard import is_loopback


def new_client(token=None):
    return application(lambda: folders_in(Path("studies")), token).test_client()


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *[(host, 200) for host in ("localhost:9", "127.0.0.1:8080", "[::1]:8080")],
        *[(host, 403) for host in ("example.com", "localhost.example.com", "[", "")],
    ],
)
def test_without_a_token_only_loopback_names_are_answered(host, status):
    client = application(list, token=None).test_client(use_cookies=False)
    for path in ("/studies", "/static/live.js"):
        reply = client.get(path, environ_overrides={"HTTP_HOST": host})
        assert (reply.status_code, reply.headers["X-Frame-Options"]) == (status, "DENY")


def test_an_address_that_others_can_reach_is_no_loopback():
    assert not any(map(is_loopback, ("0.0.0.0", "[::]", "10.0.0.1")))


def test_with_a_token_only_its_holder_is_answered():
    client = new_client(token="right")
    client.set_cookie("opt-hpo-token-80", "wrong")
    for path in ("/studies", "/studies?token=wrong", "/studies?token=é", "/static/live.js", "/no"):
        refused = client.get(path)
        assert refused.status_code == 401
        assert "right" not in f"{refused.headers} {refused.text}"
    assert client.get("/studies?token=right").status_code == 200
    assert client.get("/studies").status_code == 200


@pytest.mark.parametrize("method", ["DELETE", "PUT", "POST"])
def test_it_is_read_only(method):
    searched()
    client = new_client()
    assert client.open(client.get("/").location, method=method).status_code == 405


def test_the_start_page_is_the_only_study_or_the_list():
    client = new_client()
    assert "no studies yet" in client.get("/", follow_redirects=True).text
    searched()
    assert client.get("/").location.endswith("/space")
    new_store(name="other")
    assert client.get("/").location == "/studies"


def test_a_trial_has_its_whole_log_as_plain_text():
    log = searched().folder / "trials/3/log.txt"
    log.parent.mkdir(parents=True)
    log.write_text("<b>\nlast words\n")
    client = new_client()
    url = client.get("/").location
    reply = client.get(f"{url}/trials/3/log")
    assert (reply.text, reply.mimetype) == (log.read_text(), "text/plain")
    assert "&lt;b&gt;\nlast words" in client.get(f"{url}/trials/3").text
    for path in ("trials/2/log", "trials/99", "trials/99/config", "study.log"):
        assert client.get(f"{url}/{path}").status_code == 404


def test_every_trial_of_a_study_of_format_1_has_a_page():
    folder = shutil.copytree(ROOT / "tests/fixtures/format-1", Path("studies/old"))
    client = new_client()
    url = client.get("/").location
    assert "Adopt the winner" in client.get(url).text
    for trial in read_view(folder).trials:
        assert client.get(f"{url}/trials/{trial.number}").status_code == 200


def test_a_page_is_sent_again_only_once_its_study_has_changed():
    store = searched()
    client = new_client()
    url = client.get("/").location
    known = {"If-None-Match": client.get(url).headers["ETag"]}
    assert client.get(url, headers=known).status_code == 304
    store.finish(6, Outcome("complete", 0.125))
    assert "0.125" in client.get(url, headers=known).text


def test_following_a_journal_gives_what_reading_it_whole_does():
    store = new_store()
    catalog = Catalog(lambda: [store.folder])
    for outcome in (Outcome("complete", 1.0, [(50, 2.0), (100, 1.0)]), Outcome("diverged")):
        add_trial(store, None)
        assert catalog.entries()[0].view == read_view(store.folder)
        store.finish(len(store.records) - 1, outcome)
        assert catalog.entries()[0].view == read_view(store.folder)

    # A line that is still being written is taken in once it is whole.
    journal = store.folder / "study.log"
    add_trial(store, 0.5)
    whole = journal.read_bytes()
    journal.write_bytes(whole[:-9])
    assert catalog.entries()[0].view.trials[2].state is None
    journal.write_bytes(whole)
    assert catalog.entries()[0].view.trials[2].value == 0.5


def test_an_address_follows_its_study_when_that_is_set_aside():
    folder = searched().folder
    client = application(lambda: with_forerunners(folder), None, folder).test_client()
    url = client.get("/").location
    folder.rename("studies/space.1")
    add_trial(new_store(), 1.0)
    new_store(name="private")
    assert "<h1>space.1</h1>" in client.get(url).text
    assert "<h1>space</h1>" in client.get("/", follow_redirects=True).text
    assert "private" not in client.get("/studies").text
    shutil.rmtree("studies/space.1")
    assert client.get(url).status_code == 404


def test_a_copy_of_a_study_has_an_address_of_its_own():
    folder = searched().folder
    client = new_client()
    url = client.get("/").location
    shutil.copytree(folder, "studies/a copy?")
    assert "<h1>space</h1>" in client.get(url).text
    assert "<h1>a copy?</h1>" in client.get(url.replace("space", "a%20copy%3F")).text


@pytest.mark.parametrize("content", ["", "?\n", "[]\n", '{"op_code":99}\n'])
def test_a_damaged_study_is_listed_as_unreadable_beside_the_others(content):
    damaged = shutil.copytree(searched("improved").folder, Path("studies/damaged"))
    (damaged / "study.log").write_text(content)
    page = new_client().get("/studies").text
    assert "unreadable" in page
    assert "study.log is empty or damaged" in page
    assert ">space</a>" in page


@pytest.mark.parametrize("query", ["", "?study=a/b"])
def test_a_comparison_needs_two_studies(query):
    reply = new_client().get(f"/compare{query}")
    assert reply.status_code == 400
    assert "Choose two studies" in reply.text


def test_a_port_that_is_taken_is_bad_input():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        said = command("dashboard", "--port", port, status=2).stderr
    assert f"cannot listen on 127.0.0.1:{port}: Address already in use. Choose another" in said


def test_a_copy_of_the_journal_opens_in_stock_optuna_dashboard():
    shutil.copy(ROOT / "tests/fixtures/format-1/study.log", "old.log")
    shutil.copy(searched("improved").folder / "study.log", "new.log")
    for journal, trial_count in (("old.log", 8), ("new.log", 7)):
        backend = optuna.storages.journal.JournalFileBackend(journal)
        stock = optuna_dashboard.wsgi(optuna.storages.JournalStorage(backend))
        request = {"PATH_INFO": "/api/studies/0"}
        setup_testing_defaults(request)
        study = json.loads(b"".join(stock(request, lambda *_: None)))
        assert len(study["trials"]) == trial_count
