"""Tables of user attributes, as people save them."""

import pytest

from pipeline.config.reading import DataSettings
from pipeline.data.attribute_table import AttributeTable
from pipeline.data.lists import read_user_attributes


def stored(write, tmp_path, text):
    read_user_attributes(write(text), DataSettings.parse({})).save(tmp_path / "attributes.parquet")
    return AttributeTable.load(tmp_path / "attributes.parquet")


def test_numbers_money_and_dates_are_kept_as_a_rule_can_compare_them(write, tmp_path):
    header = "user;age;income;budget;joined;postcode;country"
    text = (
        f"{header}\nann;30.0;1.200,5;19,90 €;13.03.2024;02100;NA\nbob;unknown;900,25;5 €;01.02.2024;8000;DK\n"
    )
    table = stored(write, tmp_path, text)
    assert [own for (own,) in table.attributes("ann").values()] == [
        "30",
        "1200.5",
        "19.9",
        "2024-03-13",
        "02100",
        "NA",
    ]
    assert table.attributes("bob")["joined"] == ("2024-02-01",)


def test_an_attribute_may_be_called_user(write, tmp_path):
    table = stored(write, tmp_path, "user_id,User,age\n1,ann,30\n2,bob,40\n")
    assert table.attributes("1") == {"user": ("ann",), "age": ("30",)}


@pytest.mark.parametrize("above", ["sep=,\n", "Our customers,,\n,,\n", "Exported:,2024-03-01\n"])
def test_titles_may_stand_above_the_header(above, write, tmp_path):
    table = stored(write, tmp_path, f"{above}customer_id,age,country\n1,30,DK\n2,40,SE\n")
    assert table.attributes("2") == {"age": ("40",), "country": ("SE",)}
