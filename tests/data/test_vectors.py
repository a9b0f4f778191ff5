"""A catalogue's column of vectors, in files and in posts."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.config.reading import DataSettings
from pipeline.data.changes import as_changes
from pipeline.data.conditions import type_notes
from pipeline.data.lists import read_catalogue
from pipeline.data.sources.table import arrow_text, values_text
from pipeline.data.vectors.cells import column_dimensions, parsed, vector_column
from pipeline.errors import InputError

VECTORS = [[3.0, -4.0, *[0.0] * 6], None, [1e-9, 0.5, *[0.0] * 6]]
UNIT = np.pad([[0.6, -0.8], [0, 0], [0, 1]], ((0, 0), (0, 6)))


def read(source, **columns):
    return read_catalogue(source, DataSettings.parse({"catalogue": {"columns": columns}}))


def table(cells, name="vector"):
    return pd.DataFrame({"item": ["a", "b", "c"], name: cells})


def vectors_of(catalogue):
    name = vector_column(catalogue)
    return parsed(catalogue.text(name), column_dimensions(catalogue, name)).vectors


SPELLINGS = {
    "JSON": json.dumps,
    "array": np.array,
    "tuple": tuple,
    "PostgreSQL": lambda vector: "{" + ",".join(map(str, vector)) + "}",
    "printed array": lambda vector: str(np.array(vector)),
    "array with its type": lambda vector: repr(np.array(vector, np.float32)),
    "list of NumPy's numbers": lambda vector: list(np.array(vector, np.float32)),
    "tensor": lambda vector: f"tensor({vector}, dtype=torch.float16)",
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_gives_the_same_vectors(spell, tmp_path):
    frame = table([vector and spell(vector) for vector in VECTORS], "Embedding")
    frame.to_csv(tmp_path / "items.csv", index=False)
    for source in (frame, str(tmp_path / "items.csv")):
        np.testing.assert_allclose(vectors_of(read(source)), UNIT, atol=1e-6)


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.large_list(pa.float64()), pa.list_(pa.float64(), 8)]
)
def test_parquet_and_json_hold_lists(kind, tmp_path):
    pq.write_table(
        pa.table({"item": ["a", "b", "c"], "picture": pa.array(VECTORS, kind)}), tmp_path / "i.parquet"
    )
    table(VECTORS, "picture").to_json(tmp_path / "i.jsonl", orient="records", lines=True)
    for name in ("i.parquet", "i.jsonl"):
        catalogue = read(str(tmp_path / name), vector="picture")
        np.testing.assert_allclose(vectors_of(catalogue), UNIT, atol=1e-6)
    assert "  'picture': vectors of 8 numbers" in type_notes(catalogue)


def test_lists_of_floats_are_spelled_as_other_lists_are():
    lists = [[9.0], [1.0, 0.25], [], None, [-2.5]]
    assert arrow_text(pa.array(lists)[1:]).to_pylist() == values_text(lists[1:]).to_pylist()


@pytest.mark.parametrize("bad", ["[1, 2]", "[1, NaN, 2]", "[1, 1e999, 2]", "[0.1, 0.2, ..., 0.3]", "soon"])
def test_a_bad_cell_is_refused_in_a_file_and_in_a_post(bad):
    good = ["[1, 2, 3]", "[3, 2, 1]"]
    with pytest.raises(InputError, match="vector is not a vector of 3 finite numbers"):
        read(table([*good, bad]), vector="vector")
    records = [{"item": "d", "vector": [1, 2, 4]}, {"item": "e", "vector": bad}]
    with pytest.raises(InputError, match=r"items\.1\.vector: It is not a vector of 3 finite numbers"):
        as_changes(records, None, read(table([*good, None]), vector="vector"))


def test_a_column_of_vectors_can_be_left_out():
    uneven = table([[1.0] * 8, [1.0] * 9, [2.0] * 9])
    with pytest.raises(InputError, match="not a vector of 9 finite numbers"):
        read(uneven)
    assert not read(uneven, vector="none").has("vector")


@pytest.mark.parametrize("cells", [["1,5", "12,25", "3,5"], ["1|2", "4|7|9", "3"]], ids=["decimals", "codes"])
def test_a_few_numbers_are_no_vector_unless_a_setting_says_so(cells):
    catalogue = read(table(cells))
    assert vector_column(catalogue) is None and catalogue.column("vector").tolist() == cells
    assert len(as_changes([{"item": "a", "vector": "1,2"}, {"item": "b", "vector": "svg"}])) == 4


def test_arrays_that_a_csv_file_has_cut_short_get_a_warning(tmp_path, caplog):
    table(list(np.random.default_rng(0).normal(size=(3, 1536)))).to_csv(tmp_path / "i.csv", index=False)
    assert vector_column(read(str(tmp_path / "i.csv"))) is None
    assert "'vector' is not read as vectors" in caplog.text


def test_a_column_is_not_taken_for_its_name_alone():
    catalogue = read(table(["yes", "no", "yes"]))
    assert vector_column(catalogue) is None and catalogue.column("vector").tolist() == ["yes", "no", "yes"]
    assert len(as_changes([{"item": "a", "vector": "no"}], None, catalogue)) == 2
    with pytest.raises(InputError, match="not a vector of 2 to 4,096"):
        read(table(["yes", "no", "yes"]), vector="vector")


def test_only_a_vector_may_be_longer_than_other_lists():
    numbers = np.random.default_rng(0).normal(size=4097)
    assert len(as_changes([{"item": "a", "vector": numbers[1:]}])) == 2
    for name, length, limit in (("vector", 4097, "4,096"), ("sizes", 251, "250")):
        with pytest.raises(InputError, match=f"at most {limit} values"):
            as_changes([{"item": "a", name: numbers[:length]}])
