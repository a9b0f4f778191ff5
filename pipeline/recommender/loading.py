"""Turns a stored model back into a recommender."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from pipeline.config.rules import RuleSettings
from pipeline.data.log import EventLog
from pipeline.data.writing import replacing
from pipeline.errors import InputError
from pipeline.home import home, home_path
from pipeline.migrations.retraining import has_misread_types, usable_arrays
from pipeline.models.learned import Arrays, from_arrays, to_arrays
from pipeline.ranking.context import Context
from pipeline.ranking.feedback import Feedback, weight_by_name
from pipeline.ranking.fingerprints import check_fingerprints
from pipeline.ranking.reranker.trained import Ranking
from pipeline.recommender.classes import model_class
from pipeline.recommender.recommender import Recommender
from pipeline.recommender.storage import FORMAT, MANIFEST, arrays_under, checksum, read_model


def load_model(folder: Path | str, mapped: bool = False) -> Recommender:
    """Return the model that `save` wrote to `folder`. Damage raises InputError.

    Processes share the arrays of a `mapped` model. Nothing may write over its files meanwhile.
    """
    description, log, learned, ranking = read_model(Path(folder), mapped)
    kind = model_class(description["kind"])
    recommender = kind(**{**kind.model_type.settings_when_absent, **description["settings"]})
    blank, feedback = recommender.model, _feedback(description["feedback"], log)
    has_new_feedback = feedback.weights != description["feedback"].get("weights", {})
    train = partial(_trained_anew, Path(folder), recommender, log, feedback)
    learned, ranking = usable_arrays(learned, ranking, blank.is_reranked, has_new_feedback, train)
    model = blank.restored(blank.capped(feedback.interactions(log)), learned)
    model.curves, model.facts = description["curves"], description["facts"]
    recommender.rules = RuleSettings.model_validate(description.get("rules", {}))
    recommender.scenarios = description.get("scenarios", {})
    context = Context.of(log, feedback, stored=ranking)
    recommender.assemble(context, model, from_arrays(Ranking, ranking))
    check_fingerprints(context, recommender.ranker, ranking)
    return recommender


def _feedback(stored: dict[str, Any], log: EventLog) -> Feedback:
    """Return the stored feedback, with new weights if it misread a type and some interest is left then."""
    tuples: dict[str, Any] = {key: tuple(stored.get(key, ())) for key in ("targets", "named")}
    feedback = Feedback(**stored | tuples)
    if not has_misread_types(stored, weight_by_name):
        return feedback
    found = feedback.as_of(log)
    return found if (found.weight(log) > 0).any() else feedback


def _trained_anew(
    folder: Path, recommender: Recommender, log: EventLog, feedback: Feedback, learned: Arrays | None
) -> tuple[Arrays, Arrays]:
    """Return the model's arrays and those of a new ranking. Unless it has `learned`, the model is fitted too.

    That takes about as long as a fit, so the result is kept in the home, if there is one.
    """
    kept = home_path() / "migrated" / f"{checksum(folder / MANIFEST)[:24]}-{FORMAT}.npz"
    with suppress(OSError, ValueError, BadZipFile), np.load(kept) as archive:
        arrays = dict(archive)
        return arrays_under(arrays, "model"), arrays_under(arrays, "ranking")

    blank, interactions = recommender.model, feedback.interactions(log)
    if learned is None:
        model = blank.fitted(interactions, exclude_seen=feedback.exclude_seen)
    else:
        model = blank.restored(blank.capped(interactions), learned)
    parts = {
        "model": to_arrays(model.learned),
        "ranking": recommender.compose(log, feedback, model).ranking_arrays(),
    }
    if home_path().exists():
        arrays = {f"{part}.{name}": array for part, own in parts.items() for name, array in own.items()}
        # A full disk must not keep a champion from answering.
        with suppress(OSError, InputError), replacing(home(kept.parent.name) / kept.name) as file:
            np.savez(file, allow_pickle=False, **arrays)
    return parts["model"], parts["ranking"]
