"""What the terminal shows at the end of a run."""

import shlex

import pandas as pd

from pipeline.config.models import DEFAULT_FOR_LISTS
from pipeline.errors import RunError
from pipeline.reports.results import RunResults
from pipeline.reports.run import comparison_text
from pipeline.reports.shipped import shipped_lines
from pipeline.reports.variety import variety_notes
from pipeline.steps.context import RunContext
from pipeline.steps.decisions import Decision
from pipeline.steps.forgotten import forgotten_users
from pipeline.steps.refusals import with_advice
from pipeline.tracking.registry import Registered


def summary_text(run: RunContext, results: RunResults, decisions: list[Decision]) -> str:
    """Return the run's figures and decisions, in a text that names no user."""
    paragraphs = [
        [comparison_text(results)],
        [*results.notes, *variety_notes(results)],
        *([line] for line in shipped_lines(results.shipped)),
        *([text] for text in with_advice(run, decisions)),
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs)


def next_steps(run: RunContext, decisions: list[Decision], report: str) -> str:
    """Return one user's list, the location of the `report`, and commands to try. It must not be stored."""
    paragraphs = [
        _example(run, decisions),
        [f"Report: {report}"],
        ["Next:", *_next_commands(run, decisions)],
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs)


def _example_user(run: RunContext) -> str:
    """Return a recently active user who has a history, and some items left to recommend."""
    log = run.log
    events = pd.Series(log.user).value_counts().sort_index().to_numpy()[log.user]
    is_known = ~(log.is_guest | forgotten_users(run.name).among(log.users.ids))[log.user]
    fitting = is_known & (events >= 5) & (events < len(log.items) / 2)
    users = log.user[fitting if fitting.any() else is_known]
    return str(log.users.ids[users[-1]]) if len(users) else "newcomer"


def _example(run: RunContext, decisions: list[Decision]) -> list[str]:
    decision = _shown(decisions)
    registered, user = Registered(run.name, DEFAULT_FOR_LISTS), _example_user(run)
    try:
        packaged = registered.load(registered.find(str(decision.version)))
    except RunError as error:
        return [str(error)]
    items = packaged.model.recommend([user])["item"]
    lines = [
        f"{rank:>4}. {packaged.model.catalogue.title(item) or item}" for rank, item in enumerate(items, 1)
    ]
    heading = f"For user {user}, from {decision.title} version {decision.version}:"
    return ["".join(c for c in line if c.isprintable()) for line in (heading, *lines)]


def _shown(decisions: list[Decision]) -> Decision:
    return max(
        (decision for decision in decisions if decision.model == DEFAULT_FOR_LISTS),
        key=lambda d: not d.is_refused,
    )


def _next_commands(run: RunContext, decisions: list[Decision]) -> list[str]:
    decision, user = _shown(decisions), _example_user(run)
    words = ["temporec", "recommend", "--name", run.name, "--explain"]
    words += [f"--user={user}"] if user.startswith("-") else ["--user", user]
    words += ["--version", str(decision.version)] * decision.is_refused
    return [f"  {shlex.join(words)}", "  temporec up    # the console, and Airflow's and MLflow's UIs"]
