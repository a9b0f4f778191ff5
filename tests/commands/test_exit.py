"""A process that has run Airflow ends quietly."""

import subprocess
import sys

# From 3.4, Airflow's own tasks use its asynchronous engine like this.
PROGRAM = """
import asyncio
from pipeline.orchestration.in_process import _start_airflow

_start_airflow()
from airflow import settings

async def connect():
    async with settings.async_engine.connect():
        print("connected")

asyncio.run(connect())
"""


def test_airflows_asynchronous_connections_are_closed_without_a_traceback():
    ended = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True)
    assert "connected" in ended.stdout
    assert "Traceback" not in ended.stdout + ended.stderr
