"""What TItemKNN and TUserKNN share: cosine neighbours, and weights that fall with age."""

from functools import cached_property

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array, vstack

from pipeline.config.section import ModelSettings
from pipeline.data.log import Array
from pipeline.kernels.sparse import entry_rows, row_lengths, strongest, with_values
from pipeline.kernels.threads import blocks, run_jobs
from pipeline.models.base import Learned, Model
from pipeline.models.histories import Histories
from pipeline.models.sparse import by_item
from pipeline.studies.comparison.votes import last_resort, with_ties_broken

_SIMILARITIES_PER_BLOCK = 1 << 21
_MOST_HALVINGS = 30


class NeighbourSettings(ModelSettings):
    neighbours: int = Field(200, ge=1, le=5000, description="The nearest users or items that are kept.")
    shrinkage: float = Field(
        10.0, ge=0, le=1e6, description="Added to a cosine's divisor, so that little evidence counts less."
    )
    list_half_life: float = Field(
        0.03,
        gt=0,
        le=1e6,
        description="In lists, the age that halves a weight, as a share of the log's span.",
    )
    rating_half_life: float = Field(1.0, gt=0, le=1e6, description="The same for predicted ratings.")
    damping: float = Field(
        0.3, gt=0, le=1e6, description="The weight with which a predicted rating is held to the biases."
    )

    search_space = {
        "neighbours": (40, 1000),
        "shrinkage": (1.0, 100.0),
        "list_half_life": (0.002, 0.5),
        "rating_half_life": (0.1, 10.0),
        "damping": (0.05, 2.0),
    }


class Cosines:
    """Finds a query's nearest among the rows of a sparse matrix, a block of queries at a time."""

    def __init__(self, vectors: csr_array, settings: NeighbourSettings) -> None:
        self._columns, self._lengths, self._settings = vectors.T.tocsr(), row_lengths(vectors), settings

    def nearest(self, queries: csr_array, own: Array, threads: int = 1) -> csr_array:
        """Return each query's nearest rows, as queries × rows. `own` holds its own row, which is left out."""
        lengths = row_lengths(queries)

        def search(block: slice) -> csr_array:
            dots = queries[block] @ self._columns
            query = entry_rows(dots) + block.start
            cosines = dots.data / (lengths[query] * self._lengths[dots.indices] + self._settings.shrinkage)
            return strongest(
                with_values(dots, cosines * (dots.indices != own[query])), self._settings.neighbours
            )

        size = max(16, _SIMILARITIES_PER_BLOCK // len(self._lengths))
        return csr_array(vstack(run_jobs(search, blocks(len(own), size), threads), format="csr"))


class TimeWeightedKNN(Model[NeighbourSettings, Learned]):
    """Lists use cosines of the interaction matrix. Ratings use cosines of deviations from the biases."""

    settings_type = NeighbourSettings
    rates = True

    def _age(self, histories: Histories) -> Array:
        """Return each event's age, as a share of the log's span."""
        raise NotImplementedError

    def _shares_of_span(self, age: Array) -> Array:
        return np.asarray(np.maximum(age, 0) / max(1, self.now - int(self.log.time[0])))

    def _weights(self, histories: Histories, half_life: float) -> csr_array:
        weights = np.exp2(-np.minimum(self._age(histories) / half_life, _MOST_HALVINGS))
        return by_item(histories, weights, len(self.log.items))

    def _deviations(self, rated: Histories) -> csr_array:
        expected = self.biases.predict(rated, rated.row, rated.item)
        return by_item(rated, rated.rating - expected, len(self.log.items))

    def _with_ties_broken(self, votes: csr_array) -> Array:
        """Score every item. Those without a neighbour's vote come last, the popular ones first."""
        return with_ties_broken(votes, self._last_resort)

    @cached_property
    def _last_resort(self) -> Array:
        return last_resort(self.log)

    def _shifted(self, histories: Histories, row: Array, item: Array, total: Array, weight: Array) -> Array:
        """Return the biases' prediction, moved by the neighbours' weighted mean deviation."""
        shift = total / (weight + self.settings.damping)
        return np.asarray(self.biases.predict(histories, row, item) + shift)
