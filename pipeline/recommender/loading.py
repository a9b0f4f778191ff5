"""A stored model, back as a recommender."""

from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

from pipeline.config.recipes import migrated
from pipeline.config.rules import RuleSettings
from pipeline.errors import InputError
from pipeline.home import home, home_path
from pipeline.models.catalogue import model_class
from pipeline.models.learned import Arrays, from_arrays
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.networks import Networks
from pipeline.ranking.npz import read_arrays, write_arrays
from pipeline.ranking.ranker import Ranking
from pipeline.ranking.stage import FirstStage
from pipeline.ranking.state import Counted, State
from pipeline.ranking.storage import FORMAT, MANIFEST, checksum, read_model
from pipeline.ranking.words import Words
from pipeline.recommender.recommender import Recommender


def load(folder: Path, mapped: bool = False) -> Recommender:
    """Processes share the arrays of a `mapped` model. Nothing may write over its files meanwhile."""
    description, log, learned, ranking, version = read_model(folder, mapped)
    kind = model_class(description["kind"])
    settings = migrated(description["kind"], description["settings"], version)
    recommender = kind(**{**kind.model_type.settings_when_absent, **settings})
    given = description.get("feedback") or {"exclude_seen": description["exclude_seen"]}
    feedback = Feedback(**given | {key: tuple(given.get(key, ())) for key in ("targets", "named")})
    model = recommender.model.restored(recommender.model.capped(feedback.interactions(log)), learned)
    if version == 1:
        # Its topics or factors stay. Its ranking is learned anew, which takes about as long as a fit.
        kept = home_path() / "migrated" / f"{checksum(folder / MANIFEST)[:24]}-{FORMAT}.npz"
        try:
            ranking = read_arrays(kept)
        except (OSError, ValueError, BadZipFile):
            ranking = recommender.compose(log, feedback, model).ranking_arrays()
            _keep(kept, ranking)
        ranking["ranking.fallback"] = learned.get("fallback.scores", ranking["ranking.fallback"])
    model.curves, model.facts = description["curves"], description["facts"]
    networks = from_arrays(Networks, ranking, "networks") if model.is_reranked else None
    counted = from_arrays(Counted, ranking, "counted") if "counted.is_tick" in ranking else None
    words = from_arrays(Words, ranking, "words") if model.is_reranked else None
    stage = FirstStage(State(log, feedback, counted), networks, words=words)
    recommender.rules = RuleSettings.model_validate(description.get("rules", {}))
    return recommender.assemble(stage, model, from_arrays(Ranking, ranking, "ranking"))


def _keep(path: Path, ranking: Arrays) -> None:
    """Only where there is a home. A full disk must not keep a champion from answering."""
    if home_path().exists():
        with suppress(OSError, InputError):
            write_arrays(home(path.parent.name) / path.name, ranking)
