import pandas as pd
import pytest

from pipeline.config.reading import DataSettings
from pipeline.data.lists import read_catalogue, read_item_ids, read_pairs, read_tags, read_trust, read_users
from pipeline.data.log import Vocabulary
from pipeline.data.reading import read_events
from pipeline.errors import InputError

PLAIN = DataSettings()


@pytest.mark.parametrize(
    "content",
    [
        "user\n007\nNA\nAnn Lee\n17850.0\n007\n",
        "007\r\nNA\r\n\r\nAnn Lee\r\n17850\r\n007",
        "\ufeffCustomer ID;Country\n007;UK\nNA;UK\nAnn Lee;UK\n17850;UK\n007;UK\n",
        "id\n007\nNA\nAnn Lee\n17850\n007\n",
        '["007", "NA", "Ann Lee", 17850, "007"]',
    ],
)
def test_users_keep_their_order_and_repeats(content, write):
    assert read_users(write(content), PLAIN) == ["007", "NA", "Ann Lee", "17850", "007"]


def test_a_user_may_be_called_user(write):
    assert read_users(write("user\nann\nuser\n"), PLAIN) == ["ann", "user"]


def test_the_logs_column_names_are_only_a_hint(write):
    settings = DataSettings.parse({"columns.user": "wer", "columns.item": "3", "sheet": "Log"})
    assert read_users(write("x,wer\n1,a\n"), settings) == read_users(write("user\na\n"), settings) == ["a"]
    assert read_pairs(write("a,b\n"), settings).to_numpy().tolist() == [["a", "b"]]


def test_a_deny_list_may_be_empty(write):
    assert read_item_ids(write("item\n"), PLAIN) == read_item_ids(write(""), PLAIN) == []
    assert read_item_ids(write("sku\n01\n"), PLAIN) == ["01"]


def test_pairs_without_a_header(write):
    assert read_pairs(write("ann,B0\n7,12\nbob,B1\n"), PLAIN)["user"].tolist() == ["ann", "7", "bob"]
    assert read_pairs(write("sso|1,a\nsso|2,a\n"), PLAIN)["user"].tolist() == ["sso|1", "sso|2"]
    pairs = read_pairs(write("1::2::5::1704186900\n"), PLAIN)
    assert pairs["timestamp"].tolist() == [pd.Timestamp("2024-01-02T09:15:00Z")]
    assert pairs["timestamp"].dtype == "datetime64[us, UTC]"


@pytest.mark.parametrize(
    "content",
    [
        'movieId,title,genres\n01,"Good, Bad (1966)",A|B\n2,Up,A|B\n',
        "01::Good, Bad (1966)::A|B\n2::Up::A|B\n",
        "01|Good, Bad (1966)|01-Jan-1966||0|1\n2|Up|01-Jan-2009||1|0\n",
        "StockCode\tDescription\n01\tGood, Bad (1966)\n2\tUp\n2\t\n",
        '{"id": "01", "name": "Good, Bad (1966)"}\n{"id": 2, "name": "Up"}\n',
    ],
)
def test_titles(content, write):
    assert read_titles(write(content), PLAIN) == {"01": "Good, Bad (1966)", "2": "Up"}


def read_titles(*arguments):
    catalogue = read_catalogue(*arguments)
    return dict(zip(catalogue.ids.ids, catalogue.column("title"), strict=True))


def test_trust_and_tags(write):
    assert read_trust(write("1 2 0.5\n2 3 1\n"), PLAIN).to_numpy().tolist() == [
        ["1", "2", 0.5],
        ["2", "3", 1],
    ]
    assert read_trust(write("userID\tfriendID\n1\t2\n"), PLAIN).to_numpy().tolist() == [["1", "2", 1]]
    tags = read_tags(write("15::4973::excellent!::1215184630\n"), PLAIN)
    assert tags.to_dict("records") == [{"user": "15", "item": "4973", "tag": "excellent!"}]


@pytest.mark.parametrize(
    ("reader", "content", "cause"),
    [
        (read_users, "user\n", "is empty"),
        (read_users, "user,age\na,1\n,2\n", "row 3 .*no user"),
        (read_users, "user\na\nb,c\n", "row 3 .*does not fit"),
        (read_users, "a,b\nc,d\n", "Add a header"),
        (read_pairs, "user,item,time\na,b,1704186900\na,c,soon\n", "row 3 .*not a time"),
        (read_trust, "truster,trusted,weight\na,b,much\n", "row 2 .*not a number"),
        (read_catalogue, "item,available\n1,soon\n", "row 2 .*neither true nor false"),
    ],
)
def test_no_row_is_dropped_silently(reader, content, cause, write):
    with pytest.raises(InputError, match=cause):
        reader(write(content), PLAIN)


@pytest.mark.parametrize("header", ["user,item,timestamp", "who,what,timestamp"])
def test_events_may_use_the_logs_column_names_or_plain_ones(header, tmp_path):
    settings = DataSettings.parse({"columns.user": "who", "columns.item": "what", "table": "orders"})
    path = tmp_path / "events.csv"
    path.write_text(f"{header}\n")
    assert read_events(path, settings) is None
    path.write_text(f"{header}\n007,a,2024-01-02\n")
    assert read_events(path, settings).to_frame()[["user", "item"]].to_numpy().tolist() == [["007", "a"]]


KNOWN = Vocabulary(map(str, range(1, 21)))


@pytest.mark.parametrize(
    "header", ["id,title,artist_id", "id,title,imdb_id", "Nr,title,seconds", "movie_id,title,id"]
)
def test_the_logs_ids_decide_the_key(header, write):
    path = write(header + "\n" + "".join(f"{n},Tune {n},{n % 4 + 1}\n" for n in range(1, 11)))
    assert read_titles(path, PLAIN, KNOWN) == {str(n): f"Tune {n}" for n in range(1, 11)}
    assert read_item_ids(path, PLAIN, KNOWN) == [str(n) for n in range(1, 11)]


def test_the_key_may_be_the_less_likely_name(write):
    path = write("id,email\n10,a@example.org\n11,b@example.org\n")
    assert read_users(path, PLAIN, KNOWN) == ["10", "11"]
    assert read_users(path, PLAIN, Vocabulary(["a@example.org"])) == ["a@example.org", "b@example.org"]


def test_row_numbers_do_not_displace_the_key(write):
    assert read_item_ids(write("id,sku\n1,7\n2,8\n3,new\n"), PLAIN, KNOWN) == ["7", "8", "new"]


@pytest.mark.parametrize(
    ("reader", "content", "cause"),
    [
        (read_item_ids, "sku,stock\nA1,3\n", "No item .* is in the log"),
        (read_item_ids, "id,artist_id\n1,3\n2,4\n", "each of 'id', 'artist_id'"),
        (read_titles, "item,title\nA1,Up\n", "No item .* is in the log"),
        (read_users, "email\na@example.org\n", "all new, call the column 'user'"),
        (read_trust, "truster,trusted\na,b\n", "No truster"),
    ],
)
def test_a_table_that_does_not_match_the_log_is_refused(reader, content, cause, write):
    with pytest.raises(InputError, match=cause):
        reader(write(content), PLAIN, KNOWN)


def test_newcomers_and_an_empty_list_need_no_match(write):
    assert read_users(write("user,age\nnew,18\n"), PLAIN, KNOWN) == ["new"]
    assert read_item_ids(write("id,title\n"), PLAIN, KNOWN) == []
