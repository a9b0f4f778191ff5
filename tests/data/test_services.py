"""Reading from a real PostgreSQL and a real S3 server."""

import gzip
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pandas as pd
import psycopg
import pytest

from pipeline.errors import InputError, UnreachableError

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def shop(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("""
            CREATE SCHEMA shop;
            CREATE TABLE shop."Reviews" (
                "UserId" bigint, product_id uuid, stars numeric(3, 2), created_at timestamptz, extra jsonb);
            INSERT INTO shop."Reviews" VALUES
                (9007199254740993, '00000000-0000-0000-0000-00000000000a', 4.5,
                 '2024-01-02 11:15:00.5+02', '{}'),
                (NULL, '00000000-0000-0000-0000-00000000000a', 1, '2024-01-03', NULL);
            CREATE VIEW shop.plays AS
                SELECT n % 100 AS user_id, n % 7 AS track_id, date '2024-01-01' + n % 11 AS day
                FROM generate_series(1, 250000) n;
            CREATE SEQUENCE shop.counter;
        """)
    return postgres_url


def test_typed_columns_of_a_table(shop, read):
    reading = read(shop + "?options=-c%20timezone%3DAsia/Tokyo", table="shop.Reviews")
    expected = ["9007199254740993", "00000000-0000-0000-0000-00000000000a", 4.5]
    assert reading.log.to_frame().iloc[0].tolist() == [*expected, pd.Timestamp("2024-01-02T09:15:00.5Z")]
    assert reading.counts["no_user"] == 1
    assert urlsplit(shop).password not in reading.facts.model_dump_json() + reading.rejects.to_csv()


def test_a_long_query_with_casts_and_percent_signs(shop, read):
    query = "SELECT user_id::text, track_id, day FROM shop.plays WHERE user_id % 2 = 0 AND 'a:b' LIKE 'a%';"
    counts = read(shop.replace("postgresql:", "postgres:"), query=query).counts
    assert (counts["read"], counts["kept"]) == (125_000, 50 * 7 * 11)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELECT * FROM nothing", "does not exist"),
        ("SELECT nextval('shop.counter') AS user_id, 1 AS item, now() AS time", "read-only"),
    ],
)
def test_a_bad_query_is_refused(shop, read, query, cause):
    with pytest.raises(InputError, match=cause):
        read(shop, query=query)


def test_a_wrong_password_is_not_shown(shop, read):
    with pytest.raises(InputError, match="authentication failed") as refusal:
        read(shop.replace(urlsplit(shop).password, "wrong@horse"), table="shop.plays")
    assert "horse" not in str(refusal.value)


def test_a_wrong_database_is_bad_input_and_a_dropped_connection_is_not(shop, read):
    with pytest.raises(InputError, match="does not exist"):
        read(shop.removesuffix("postgres") + "nothing", table="shop.plays")
    with pytest.raises(UnreachableError, match=r"terminating connection|server closed the connection"):
        read(shop, query="SELECT pg_terminate_backend(pg_backend_pid())")


def test_an_airflow_connection(shop, tmp_path):
    script = "from pipeline import read_log; print(len(read_log('airflow://shop', table='shop.Reviews')))"
    environment = {"AIRFLOW_HOME": str(tmp_path), "AIRFLOW_CONN_SHOP": shop}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert "1" in done.stdout.splitlines(), done.stderr
    assert urlsplit(shop).password not in done.stdout + done.stderr


def test_s3_files_folders_and_globs(s3_endpoint, read, monkeypatch):
    import s3fs

    store, folder = s3fs.S3FileSystem(skip_instance_cache=True), "s3://temporec/logs"
    store.pipe(f"{folder}/day=1/a.csv.gz", gzip.compress(b"user,item,time\na,b,1700000000\n"))
    store.pipe(
        f"{folder}/day=2/b.parquet", pd.DataFrame({"time": [1700000001], "item": 1, "user": 2}).to_parquet()
    )
    store.pipe(f"{folder}/_SUCCESS", b"")
    sources = (f"{folder}/day=1/a.csv.gz", folder, f"{folder}/", f"{folder}/*/*.parquet")
    assert [read(source).counts["kept"] for source in sources] == [1, 2, 2, 1]
    for missing in (f"{folder}/nothing.csv", f"{folder}/*.xlsx"):
        with pytest.raises(InputError, match=r"not found|no data files"):
            read(missing)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(InputError, match="credentials"):
        read(folder)


def test_the_redis_server_wants_its_password(redis_url):
    address = urlsplit(redis_url)
    with socket.create_connection((address.hostname, address.port)) as connection:
        connection.sendall(f"AUTH {address.password}\r\n".encode())
        assert connection.recv(5) == b"+OK\r\n"
