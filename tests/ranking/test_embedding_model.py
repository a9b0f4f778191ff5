"""Vectors from a real sentence-embedding model, which the first run downloads."""

import json
import os
import shutil

import numpy as np
import pytest

from pipeline import DLDA, load_model, read_log
from pipeline.data.catalogue import Catalogue
from pipeline.data.units import DAY
from pipeline.data.vectors import models
from pipeline.data.vectors.cache import embedded
from pipeline.data.vectors.encoder import Encoder
from pipeline.errors import InputError
from pipeline.ranking.statistics.vectors import embed_catalogue
from tests.news import ARTICLES, EVENTS, SMALL, VECTORS

ONNX, SAFETENSORS = "Xenova/all-MiniLM-L6-v2", "sentence-transformers/all-MiniLM-L6-v2"


def log_with(model, items=ARTICLES):
    return read_log(EVENTS, items=items, catalogue={"embedding_model": str(model)})


def snapshot(name):
    return models._snapshot(name, None)


@pytest.fixture
def folder(tmp_path):
    """A folder with the small model, whose files may be replaced."""
    return shutil.copytree(snapshot(ONNX), tmp_path / "model", copy_function=os.symlink)


def test_the_encoder_in_numpy_agrees_with_onnx_runtime(tmp_path):
    from huggingface_hub import snapshot_download

    snapshot_download(SAFETENSORS, allow_patterns=["*.json", "model.safetensors"], local_dir=tmp_path)
    texts = ["Kubernetes in production", "Bread in winter", "a", "Żółty 茶杯!", "very long " * 300]
    ours, reference = Encoder(tmp_path)(texts), Encoder(snapshot(ONNX))(texts)
    np.testing.assert_allclose(ours, reference, atol=2e-3)
    assert reference[0] @ reference[1] < 0.5


def test_only_changed_texts_are_embedded_again(home, folder):
    home.mkdir()
    changed = ARTICLES.assign(title=["Another", *ARTICLES["title"][1:]], price=3)
    notes = [embed_catalogue(log_with(folder, items).catalogue)[0] for items in (ARTICLES, ARTICLES, changed)]
    assert [note.split()[1] for note in notes] == ["96", "0", "1"]


def test_vectors_that_are_long_unused_leave_the_cache(home, folder, monkeypatch):
    home.mkdir()
    name = models.pinned(str(folder))
    for day, texts in ((0, ["kept", "dropped"]), (60, ["kept"]), (120, ["new"])):
        monkeypatch.setattr("pipeline.data.clock.now", lambda day=day: day * DAY)
        embedded(name, texts)
    assert [embedded(name, [text]).computed for text in ("kept", "dropped")] == [0, 1]


def test_a_posted_item_is_related_by_its_meaning_and_a_lost_model_stops_nothing(
    home, folder, tmp_path, caplog
):
    home.mkdir()
    log, subject = log_with(folder), ARTICLES.set_index("item")["subject"]
    DLDA(**SMALL).fit(log).save(tmp_path / "saved")
    model = load_model(tmp_path / "saved")
    model.update_items([{"item": "new", "title": "Soccer"}])
    assert set(subject[model.similar_items("new", 5)["similar"]]) == {"football"}
    assert embedded(log.catalogue.embedding_model, ["Soccer"]).computed == 0
    model.update_items([{"item": "new", "title": "<b>Cryptocurrency</b>"}])
    assert set(subject[model.similar_items("new", 5)["similar"]]) == {"bitcoin"}

    before = load_model(tmp_path / "saved").similar_items("a003")
    shutil.rmtree(folder), shutil.rmtree(home), models.encoder.cache_clear()
    model = load_model(tmp_path / "saved")
    assert model.similar_items("a003").equals(before) and not caplog.records
    model.update_items([{"item": "new", "title": "An opera"}])
    assert set(subject[model.similar_items("new", 5)["similar"]]) == {"opera"}
    # The model is not tried a second time, when lists would have to wait for it.
    assert caplog.text.count("1 item(s) are known by their words alone") == 1


def test_a_posted_vector_stops_no_run(folder):
    catalogue = read_log(EVENTS, items=ARTICLES).catalogue
    posted = catalogue.changed(Catalogue.of(["a001"], {"vector": [json.dumps(VECTORS[0].tolist())]}))
    assert models.with_embedding_model(posted, str(folder)).embedding_model


@pytest.mark.parametrize("file", ["onnx/model.onnx", "onnx/model.onnx_data", "tokenizer.json"])
def test_vectors_of_other_weights_are_never_mixed_in(folder, file):
    name = models.pinned(str(folder))
    (folder / file).unlink(missing_ok=True), (folder / file).write_text("other")
    models.encoder.cache_clear()
    with pytest.raises(InputError, match="files have changed"):
        embedded(name, ["never embedded"])


def test_what_cannot_be_used_is_refused_with_the_cause(folder, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="no such folder"):
        log_with(tmp_path / "absent")
    with pytest.raises(InputError, match=r"neither onnx/model\.onnx nor model\.safetensors"):
        log_with(tmp_path)
    with pytest.raises(InputError, match="nothing to embed"):
        log_with(folder, None)
    with pytest.raises(InputError, match=r"catalogue\.columns\.vector=none"):
        log_with(folder, ARTICLES.assign(vector=list(VECTORS)))
    (folder / "modules.json").unlink(missing_ok=True)
    (folder / "modules.json").write_text(json.dumps([{"type": "sentence_transformers.models.Dense"}]))
    with pytest.raises(InputError, match="Dense module"):
        log_with(folder)
    monkeypatch.setattr(models, "_PACKAGES", ["a_package_that_is_not_installed"])
    with pytest.raises(InputError, match=r"temporec\[embeddings\]"):
        log_with(ONNX)
