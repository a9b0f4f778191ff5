"""Features from the SVD embeddings of who interacted with what."""

from collections.abc import Sequence

from pipeline.data.log import Array
from pipeline.ranking.candidates.base import Candidates
from pipeline.ranking.features.base import FeatureGroup, Listed
from pipeline.ranking.queries import Queries
from pipeline.ranking.statistics.embeddings import SvdEmbeddings, mean_cosines
from pipeline.ranking.statistics.user_embeddings import UserEmbeddings


class EmbeddingSimilarity(FeatureGroup):
    """How near the item is to the user, by the SVD embeddings of who interacted with what.

    Features:
        last, recent: Its mean cosine with the user's items, by each of these history weights.
        users_last, users_lasting: How similar its latest users are to this user, by these history weights.
    """

    name, needs = "company", (SvdEmbeddings, UserEmbeddings)
    is_always_finite = True
    features = ("last", "recent", "users_last", "users_lasting")

    def compute(self, queries: Queries, candidates: Candidates, out: Array) -> None:
        vectors, weights = self.shared(SvdEmbeddings).learned.vectors, queries.history.weights
        mean_cosines(vectors, queries, weights.last, candidates.item, out[0])
        mean_cosines(vectors, queries, weights.recent, candidates.item, out[1])
        self.shared(UserEmbeddings).score(queries, candidates.item, out[2:])

    def explain(self, listed: Listed) -> Sequence[str | None]:
        vectors = self.shared(SvdEmbeddings).learned.vectors
        sources = listed.most_similar(vectors, listed.weights.recent)
        return listed.naming("chosen by those who chose", sources)
