"""The API and the page as one application."""

import asyncio
import mimetypes
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import Depends, FastAPI
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from medalike.web import api
from medalike.web.failures import explain_failures
from medalike.web.guard import Guard
from medalike.web.service import Service

_STATIC = Path(__file__).with_name("static")


def create_app(service: Service, token: str | None = None) -> FastAPI:
    """Without a token, it answers only requests that are addressed to this machine."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        warming = asyncio.create_task(service.warm_up())
        yield
        warming.cancel()
        service.close()

    app = FastAPI(
        title="medalike",
        version="1",
        summary="Search medical images by example.",
        docs_url=None,  # both viewers load their code from elsewhere
        redoc_url=None,
        lifespan=lifespan,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.service, app.state.token = service, token
    app.add_middleware(Guard, token=token)
    explain_failures(app)
    # The guard checks the token; this tells OpenAPI of it.
    app.include_router(api.router, dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [])

    mimetypes.add_type("text/javascript", ".js")  # Windows may say text/plain, which no browser runs
    app.mount("/static", StaticFiles(directory=_STATIC))

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_STATIC / "index.html")

    return app
