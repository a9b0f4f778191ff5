"""A recommender class for each kind of model, as a notebook uses them."""

from functools import cache

from pipeline.models import catalogue
from pipeline.models.dlda.model import DLDAModel
from pipeline.models.temporalmf.model import TemporalMFModel
from pipeline.recommender.recommender import Recommender
from pipeline.recommender.requests import ListingRequest


class DLDA(Recommender):
    """Sessions, topics over them, and a profile that decays. Keywords are the settings under `dlda.`."""

    model_type = DLDAModel
    model: DLDAModel

    def top_items(self, n: int = 10) -> list[list[str]]:
        """The `n` likeliest items of each topic of the first chain."""
        self._require_fitted()
        log = self.model.log
        n = min(ListingRequest.of(n=n).n, len(log.items))
        top: list[list[str]] = log.items.ids[self.model.top_items(n)].tolist()
        return top

    def coherence(self) -> float:
        """gensim's UMass coherence of the first chain's topics over its sessions. Nearer 0 is better."""
        self._require_fitted()
        return self.model.coherence()


class TemporalMF(Recommender):
    """Factors pulled toward those of influencers. Keywords are the settings under `temporalmf.`."""

    model_type = TemporalMFModel


def model_class(kind: str) -> type[Recommender]:
    """Return the class that answers for `kind`, as `pipeline.DLDA` does for `dlda`."""
    found: type = catalogue.model_type(kind)
    return recommender_class(found)


@cache
def recommender_class(model_type: type) -> type[Recommender]:
    base = next(
        (known for known in (DLDA, TemporalMF) if issubclass(model_type, known.model_type)), Recommender
    )
    if getattr(base, "model_type", None) is model_type:
        return base
    return type(model_type.__name__, (base,), {"model_type": model_type, "__doc__": model_type.__doc__})
