"""Airflow's REST API, as its UI uses it."""

from urllib.parse import quote

import httpx

from tests.faults import wait_until


class AirflowApi:
    def __init__(self, port, password):
        self.url, self.password = f"http://127.0.0.1:{port}", password
        login = httpx.post(
            f"{self.url}/auth/token", json={"username": "admin", "password": password}, timeout=60
        )
        headers = {"authorization": f"Bearer {login.raise_for_status().json()['access_token']}"}
        self.http = httpx.Client(base_url=f"{self.url}/api/v2", headers=headers, timeout=120)
        wait_until(
            lambda: all(self.http.get(f"/dags/{dag}").is_success for dag in ("retrain", "study")), 180, 1
        )

    def get(self, path, **query):
        return self.http.get(path, params=query).raise_for_status().json()

    def post(self, path, **body):
        return self.http.post(path, json=body).raise_for_status().json()

    def trigger(self, conf, dag="retrain"):
        return self.path_of(self.post(f"/dags/{dag}/dagRuns", logical_date=None, conf=conf))

    def path_of(self, run):
        return f"/dags/{run['dag_id']}/dagRuns/{quote(run['dag_run_id'])}"

    def runs(self, dag="retrain"):
        """Those that have started, in that order."""
        runs = self.get(f"/dags/{dag}/dagRuns")["dag_runs"]
        return sorted((run for run in runs if run["start_date"]), key=lambda run: run["start_date"])

    def tasks(self, run):
        return self.get(f"{run}/taskInstances", limit=100)["task_instances"]

    def state_of(self, run, task):
        return next(each["state"] for each in self.tasks(run) if each["task_id"] == task)

    def outcome(self, run, seconds=600):
        wait_until(lambda: self.get(run)["state"] in ("success", "failed"), seconds, 1)
        return self.get(run)["state"]

    def succeeds(self, run):
        assert self.outcome(run) == "success", [
            self.log(run, task) for task in self.tasks(run) if task["state"] == "failed"
        ]

    def log(self, run, task):
        path = f"{run}/taskInstances/{task['task_id']}/logs/{task['try_number']}"
        return self.http.get(path, params={"map_index": task["map_index"]}).text[-4000:]
