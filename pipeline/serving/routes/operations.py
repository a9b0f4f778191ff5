"""The routes for those who operate the server: erasure, health and metrics."""

import threading

from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST

from pipeline.serving import schemas
from pipeline.serving.service import Service
from pipeline.steps import erasure

# Lists have stopped using the users long before, so an erasure does not wait for a large model to load.
_SWAP_SECONDS = 10
_MOST_ERASURES = 100  # at once, in one worker


def add_operations(app: FastAPI, service: Service, has_token: bool) -> None:
    champions, metrics = service.champions, service.metrics

    # Erasures wait for each other, and must not use up the threads that answer lists meanwhile.
    erasing = CapacityLimiter(_MOST_ERASURES)

    def erase(request: schemas.ForgetRequest) -> schemas.Erasure:
        done = erasure.forget(request.users, champions.name, yes=request.yes)
        if request.yes:
            champions.held.follow_forgotten()
            swap = threading.Thread(target=champions.swap_after_erasure, daemon=True)
            swap.start()
            swap.join(_SWAP_SECONDS)
        return schemas.Erasure(**vars(done))

    @app.post("/forget", responses={500: {"model": schemas.Erasure, "description": "It is not complete"}})
    async def forget(request: schemas.ForgetRequest, response: Response) -> schemas.Erasure:
        """Erase users from all that is kept, and leave them out for good. It may take minutes."""
        done = await to_thread.run_sync(erase, request, limiter=erasing)
        response.status_code = 500 if done.failed else 200
        return done

    @app.head("/health", include_in_schema=False)
    @app.get("/health", responses={503: {"model": schemas.Health, "description": "There is no champion yet"}})
    async def health(response: Response) -> schemas.Health:
        """Report the server's health. It is 503 until there is a champion.

        A `degraded` server still answers, from the versions named.
        """
        versions = {model: loaded.version for model, loaded in dict(champions.loaded).items()}
        # This route needs no token, so with one set it keeps the causes for the log.
        problems = {part: "see the log" if has_token else why for part, why in service.problems.items()}
        if not versions:
            response.status_code = 503
            return schemas.Health(status="no champion", versions=versions, problems=problems)
        versions |= {
            f"{model} challenger": each.version for model, each in dict(champions.challengers).items()
        }
        return schemas.Health(status="degraded" if problems else "ok", versions=versions, problems=problems)

    @app.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """Return the Prometheus metrics."""
        return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)
