"""Turns a stored model back into a recommender."""

from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from pipeline.config.rules import RuleSettings
from pipeline.data.log import EventLog
from pipeline.data.writing import replacing
from pipeline.errors import InputError
from pipeline.home import home, home_path
from pipeline.models.learned import Arrays, from_arrays, to_arrays
from pipeline.ranking.context import Context
from pipeline.ranking.feedback import Feedback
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
    stored = description["feedback"]
    feedback = Feedback(**stored | {key: tuple(stored.get(key, ())) for key in ("targets", "named")})
    blank, corrected = recommender.model, feedback.corrected(log)
    has_rerankers = any(name.startswith("rerankers.") for name in ranking)
    if corrected is not feedback or "fallback" not in ranking or has_rerankers != blank.is_reranked:
        kept_model = learned if corrected is feedback else None
        learned, trained = _trained_anew(Path(folder), recommender, log, corrected, kept_model)
        ranking = trained if kept_model is None else trained | ranking
    model = blank.restored(blank.capped(corrected.interactions(log)), learned)
    model.curves, model.facts = description["curves"], description["facts"]
    recommender.rules = RuleSettings.model_validate(description.get("rules", {}))
    recommender.scenarios = description.get("scenarios", {})
    context = Context.of(log, corrected, stored=ranking)
    recommender.assemble(context, model, from_arrays(Ranking, ranking))
    check_fingerprints(context, recommender.ranker, ranking)
    return recommender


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
