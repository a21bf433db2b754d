import os
import socket
import sys
from uuid import uuid4

import psutil
import pytest
import ray

import unimask
from tests.studies.tiny import AUTHORS_FILE, ONE, THREE, graph, untimed
from unimask import InputError
from unimask.studies import cluster

# The mean router, which notes each model that is built and kills the worker that builds the second.
PLUGIN = """
import os, pathlib, signal, torch
import unimask

class Mortal(unimask.Router, by="mortal"):
    def weights(self, features, experts):
        if torch.empty(1).is_meta:  # built without weights, for the estimate of memory
            return {{}}
        with open({notes!r}, "a+") as notes:
            print(os.getpid(), file=notes, flush=True)
        if len(pathlib.Path({notes!r}).read_text().split()) == 2 and os.getpid() != {driver}:
            os.kill(os.getpid(), signal.SIGKILL)
        return {{}}

    def gates(self, w, project, presence):
        return presence.shares
"""


def test_a_wrong_address_is_refused_at_once():
    with socket.socket() as ours:  # Bound, so that the port is nobody else's, and not listening.
        ours.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{ours.getsockname()[1]}", "locl"):
            with pytest.raises(InputError, match="no Ray is there"):
                unimask.compare(ONE, graph(), ray=address)


def test_a_local_ray_stays_local_survives_a_killed_worker_and_gives_the_scores_of_one_process(tmp_path, monkeypatch):
    monkeypatch.setattr(unimask.Router, "choices", dict(unimask.Router.choices))
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 1}')  # One worker at a time: each imports torch.
    monkeypatch.setenv("RAY_AUTH_TOKEN", uuid4().hex)  # Or Ray saves one in the home folder.
    (tmp_path / "mortal.py").write_text(PLUGIN.format(notes=str(notes := tmp_path / "notes"), driver=os.getpid()))
    unimask.load_plugin(tmp_path / "mortal.py")
    shipped, put = [], ray.put
    monkeypatch.setattr(ray, "put", lambda value: shipped.append(value) or put(value))
    mortal = {**THREE, "model": {**THREE["model"], "router": "mortal"}}
    searched = {**ONE, "train": {**ONE["train"], "epochs": 7}, "search": {"train.lr": {"low": 1e-4, "high": 0.1}}}
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "authors.py").write_text(AUTHORS_FILE)
    authors = f"{tmp_path / 'authors.py'}:FAST"
    before = set(psutil.Process().children(recursive=True))

    with cluster.connected("local"):
        compared = unimask.compare([mortal, ONE, authors], graph(), runs=3, device="cpu", ray="auto")
        assert len(shipped) == 1
        tuned = unimask.tune(searched, graph(), trials=8, device="cpu", ray="auto")
        started = [p for p in set(psutil.Process().children(recursive=True)) - before if p.status() != "zombie"]
        ends = [
            end.ip
            for process in started
            for link in process.net_connections()
            for end in (link.laddr, link.raddr)
            if end
        ]
        assert ends and {ip.removeprefix("::ffff:") for ip in ends} == {"127.0.0.1"}
        assert not any("dashboard.py" in word for process in started for word in process.cmdline())
        with pytest.raises(InputError, match="Ray picks each run's GPU"):
            cluster.Cluster("cuda:0")
    assert not ray.is_initialized()

    builders = notes.read_text().split()
    assert len(builders) == 4 and builders[1] not in builders[2:] and str(os.getpid()) not in builders
    here = unimask.compare([mortal, ONE, authors], graph(), runs=3, device="cpu")
    for theirs, ours in zip(compared.attrs["results"], here.attrs["results"], strict=True):
        assert len(theirs["runs"]) == 3 and untimed(theirs["runs"]) == untimed(ours["runs"])
    assert tuned.equals(unimask.tune(searched, graph(), trials=8, device="cpu"))
