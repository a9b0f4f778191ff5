"""Similar items of the models that release 0.2.0 stored, which answer as they did.

They go by the model, and only for a new item by its words too.
"""

import numpy as np
from scipy.sparse import csr_array

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.sparse import strongest, summing_to_one, with_values
from pipeline.ranking.new_items import NewItems
from pipeline.ranking.scorer import Scorer

_NEIGHBOURS, _SHARPNESS = 24, 3


def by_model(scorer: Scorer, new: NewItems | None, items: Array, own_share: Array) -> tuple[Array, Array]:
    """Return `items` × the model's items, and whether each of `items` has scores.

    own_share: for each of `items` that is new, how much the model's own view of it counts.
    """
    own, scores = scorer.to_model(items), np.zeros((len(items), len(scorer.items)), np.float32)
    is_known = own != UNKNOWN
    if (found := scorer.model.likeness(own[is_known])) is None:
        is_known[:] = False
    else:
        scores[is_known] = found
    if not new:
        return scores, is_known
    for row in np.flatnonzero(np.isin(items, new.items)):
        cosines = csr_array(new.known.words[items[[row]]] @ new.known.holders)
        cosines.data[cosines.indices == items[row]] = 0
        cosines = csr_array(strongest(cosines, _NEIGHBOURS)[:, scorer.items])
        if cosines.nnz:
            weights = summing_to_one(with_values(cosines, cosines.data**_SHARPNESS))
            theirs = scorer.model.likeness(weights.indices)
            by_words = (cosines.toarray()[0] + (0 if theirs is None else weights.data @ theirs)) / 2
            share = own_share[row] * is_known[row]
            scores[row], is_known[row] = share * scores[row] + (1 - share) * by_words, True
    return scores, is_known
