"""How often a topic's top items share a session."""

import numpy as np

from pipeline.data.log import Array
from pipeline.models.dlda.corpus import Corpus


def coherence(corpus: Corpus, top_items: Array) -> float:
    """Return gensim's UMass coherence of topics, given the top items of each."""
    from gensim.corpora import Dictionary
    from gensim.models import CoherenceModel

    if top_items.shape[1] < 2:
        return 0.0
    # Only these items are counted, and leaving out the rest saves gensim most of its work.
    kept = np.isin(corpus.item, top_items)
    start = np.concatenate([[0], np.cumsum(kept)])[corpus.start]
    bags = Corpus(start, corpus.item[kept], corpus.count[kept], corpus.items).bags()
    dictionary = Dictionary()
    dictionary.token2id = {str(item): item for item in np.unique(top_items).tolist()}
    topics = top_items.astype(str).tolist()
    return float(
        CoherenceModel(topics=topics, corpus=bags, dictionary=dictionary, coherence="u_mass").get_coherence()
    )
