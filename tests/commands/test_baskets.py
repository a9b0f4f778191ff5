import mlflow.pyfunc
import pandas as pd

from pipeline.tracking.registry import Registered


def test_the_commands_and_mlflow_answer_as_the_model_does(trained):
    version = Registered("default", "dlda").find("champion")
    model = Registered("default", "dlda").load(version).model
    first, second = items = model.log.items.ids[:2].tolist()
    basket, guest = ["--basket", first, "--basket", second], model.recommend(basket=items)
    for arguments, expected in (
        (["recommend", *basket], guest),
        (["similar", *basket], model.similar_items(basket=items)),
        (["similar", "--item", first, "--kind", "together"], model.similar_items(first, kind="together")),
        (["audience", "--item", first], model.audience(first)),
    ):
        found = trained(*arguments).table().fillna("").drop(columns="title", errors="ignore")
        pd.testing.assert_frame_equal(found, expected)
    assert trained("recommend").code == trained("audience", "--item", "unheard-of").code == 2
    found = mlflow.pyfunc.load_model(version.source).predict(pd.DataFrame({"user": [""]}), {"basket": items})
    assert found["item"].tolist() == guest["item"].tolist()
