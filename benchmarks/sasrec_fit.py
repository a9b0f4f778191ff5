"""Run by sasrec.py in RecTools' environment: sasrec_fit.py FOLDER EXCLUDE_SEEN HISTORY EPOCHS...

It learns from train.csv, and after each number of epochs writes a list for every history in asked.csv.
"""

import logging
import sys
import warnings

import pandas as pd
from pytorch_lightning import seed_everything
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel
from rectools.models.nn.transformers.lightning import TransformerLightningModule
from torch.nn.functional import cross_entropy


class Unpadded(TransformerLightningModule):
    """RecTools' softmax loss, without the logits of padding, which take most of its time."""

    def training_step(self, batch, batch_idx):
        items, is_event = self.torch_model.item_model.get_all_embeddings(), batch["y"] != 0
        states = self.torch_model.encode_sessions(batch, items)
        return cross_entropy(states[is_event] @ items.T, batch["y"][is_event])


def dataset(path):
    """The rows are in order of time."""
    rows = pd.read_csv(path, header=0, names=Columns.UserItem)
    return Dataset.construct(rows.assign(weight=1.0, datetime=pd.to_datetime(rows.index, unit="s")))


def main(folder, exclude_seen, history, *epochs):
    seed_everything(0)
    train, asked = dataset(f"{folder}/train.csv"), dataset(f"{folder}/asked.csv")
    model = SASRecModel(n_factors=64, n_heads=2, session_max_len=history, lightning_module_type=Unpadded)
    done = 0
    for count in epochs:
        model.fit_partial(train, count - done, count - done)
        lists = model.recommend(
            asked.user_id_map.external_ids, asked, 10, bool(exclude_seen), on_unsupported_targets="ignore"
        )
        lists = lists.rename(columns={Columns.User: "row", Columns.Item: "item"})
        lists.to_csv(f"{folder}/{count}.csv", index=False)
        print(f"SASRec: {count} of {epochs[-1]} epochs", file=sys.stderr)
        done = count


if __name__ == "__main__":
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    main(sys.argv[1], *map(int, sys.argv[2:]))
