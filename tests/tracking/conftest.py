import socket
import threading
import uuid
from copy import copy
from dataclasses import replace

import httpx
import pytest
import uvicorn

from pipeline.config.settings import Settings
from pipeline.data.catalogue import Catalogue
from pipeline.data.generator import generate
from pipeline.recommender.classes import model_class
from pipeline.serving.access import Secrets
from pipeline.serving.app import create_app
from pipeline.serving.champions import Champions
from pipeline.tracking import runs
from pipeline.tracking.packaging import log_model
from pipeline.tracking.registry import MODEL_FOLDER, Origin, Registered


@pytest.fixture(scope="session")
def small_models():
    """Two of each kind, which answer differently."""
    changes = {"dlda": {"topics": 4, "chains": 1}, "temporalmf": {"factors": 2}}
    logs = [generate(60, 50, 900, seed=seed).log for seed in (0, 1)]
    return {
        kind: [model_class(kind)(sweeps=10, **changes[kind]).fit(log) for log in logs] for kind in changes
    }


@pytest.fixture
def add_version(mlflow_home, small_models, tmp_path):
    def add(kind="dlda", which=0, snapshot="s", read_at=0, titles=None, posted=None, **recipe):
        model, key = small_models[kind][which], uuid.uuid4().hex
        run_id = runs.open_run("shop", key, key, {}).info.run_id
        if titles:
            model = copy(model)
            model.log = replace(model.log, catalogue=Catalogue.of_titles(titles))
        model.save(tmp_path / key / MODEL_FOLDER)
        source = log_model(run_id, kind, tmp_path / key / MODEL_FOLDER)
        origin = Origin(snapshot=snapshot, read_at=read_at, posted=posted)
        return Registered("shop", kind).add(run_id, source, model.settings.flat() | recipe, origin, {})

    return add


@pytest.fixture
def serve(mlflow_home):
    """Starts a real server on loopback, and gives a client of it and its champions."""
    endings = []

    def start(token=None, secrets=None, **settings):
        champions = Champions("shop")
        champions.refresh()
        listener = socket.create_server(("127.0.0.1", 0))
        app = create_app(champions, Secrets(token, **secrets or {}), Settings(**settings))
        server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        http = httpx.Client(
            base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=60, trust_env=False
        )
        endings.extend(
            [champions.stop, http.close, lambda: setattr(server, "should_exit", True), thread.join]
        )
        return http, champions

    yield start
    for ending in endings:
        ending()
