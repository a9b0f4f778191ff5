"""The mean rating, plus a bias for the user and one for the item."""

from pipeline.config.baselines import NoSettings
from pipeline.data.log import Array
from pipeline.models.base import Recommender
from pipeline.models.histories import Histories


class Biases(Recommender[NoSettings]):
    """Every model that rates falls back on these biases, so the base class has already fitted them."""

    kind = "biases"
    settings_type = NoSettings
    ranks = False
    rates = True
    needs_ratings = True

    def _predict(self, histories: Histories, row: Array, item: Array, time: Array) -> Array:
        return self._predict_unknown(histories, row, item, time)
