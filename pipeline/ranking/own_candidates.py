"""Takes one model's candidates out of a table that several models share.

Their order decides ties and the noise of training, and their number how BLAS rounds. So each model gets the
very table that it would get alone, and no model can change another's lists.
"""

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.threads import kernel
from pipeline.ranking.features import MODEL_AT, Described


def own_candidates(shared: Described, offers: Array, width: int) -> Described:
    """Return the state's candidates and then those of `offers`, which are columns of `shared.place`."""
    rows, features, _ = shared.table.shape
    own = shared._replace(
        item=np.full((rows, width), UNKNOWN, np.int32),
        place=np.full((rows, len(offers)), UNKNOWN, np.int32),
        table=np.zeros((rows, features, width), np.float32),
    )
    _copy(shared, offers, own)
    return own


@kernel
def _copy(shared: Described, offers: Array, own: Described) -> None:
    for row in range(len(shared.item)):
        count = shared.own[row]
        source, moved_to = np.arange(own.item.shape[1]), np.arange(shared.item.shape[1])
        moved_to[count:] = UNKNOWN
        for at, offer in enumerate(offers):
            place = shared.place[row, offer]
            if place != UNKNOWN:
                if moved_to[place] == UNKNOWN:
                    source[count], moved_to[place] = place, count
                    count += 1
                own.place[row, at] = moved_to[place]
        for at in range(count):
            own.item[row, at] = shared.item[row, source[at]]
        for feature in range(MODEL_AT):
            for at in range(count):
                own.table[row, feature, at] = shared.table[row, feature, np.uint64(source[at])]
