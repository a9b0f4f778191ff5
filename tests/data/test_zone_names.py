"""Times that name their zone."""

import pytest

from tests.data.test_times import parsed


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-13 17:15:20 +0800 CST",
        "2024-03-13 17:15:20.000000123 +0800 CST m=+0.012345678",
        "2024-03-13 09:15:20 +0000 UTC m=-3.5",
        "2024-03-13 04:15:20 -0500 CDT",
        "2024-03-13 15:00:20 +0545 +0545",
        "2024-03-13 06:15:20 -0300 -03",
        "2024-03-13T17:15:20+08:00 Asia/Shanghai",
        "2024-03-13T17:15:20+08:00[Asia/Shanghai]",
        "2024-03-13 17:15:20.000 Asia/Shanghai",
        "2024-03-13T05:15:20[America/New_York]",
        "2024-03-13 09:15:20 Etc/UTC",
        "Wed Mar 13 17:15:20 +0800 CST 2024",
        "Wed, 13 Mar 2024 17:15:20 +0800 (CST)",
        "13/Mar/2024:17:15:20 +0800",
    ],
)
def test_a_named_zone_counts_and_the_setting_does_not(cell):
    assert parsed([cell, "2024-03-13 10:15:20"], timezone="Europe/Berlin") == ["2024-03-13T09:15:20"] * 2


@pytest.mark.parametrize(
    "cell",
    ["2024-03-13 17:15:20 CST", "2024-03-13 17:15:20 Mars/Olympus", "2024-03-13 05:15:20 +0800 PM"],
)
def test_a_time_that_could_be_misread_is_not_read(cell):
    assert parsed([cell]) == [None]


def test_a_file_of_gos_times_needs_no_header(read):
    log = read("".join(f"u{n},i{n},2024-03-13 17:15:2{n} +0800 CST\n" for n in range(5))).log
    assert log.to_frame()["timestamp"][0].isoformat() == "2024-03-13T09:15:20+00:00"
