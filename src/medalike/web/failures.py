"""How a failure reaches a client: a status, and `{"error": one sentence}`."""

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from starlette.exceptions import HTTPException

from medalike.errors import ArchiveError, MedalikeError, UnknownImageError
from medalike.web.wire import json_response


def problem(status: int, sentence: str, headers: dict[str, str] | None = None) -> Response:
    return json_response({"error": sentence}, status, headers)


def explain_failures(app: FastAPI) -> None:
    @app.exception_handler(MedalikeError)
    async def refused(request: Request, error: MedalikeError) -> Response:
        status = (
            404 if isinstance(error, UnknownImageError) else 409 if isinstance(error, ArchiveError) else 422
        )
        return problem(status, str(error))

    @app.exception_handler(HTTPException)
    async def unserved(request: Request, error: HTTPException) -> Response:
        headers = dict(error.headers or {})
        # Starlette names the methods of the first route alone, though a path may have two.
        if error.status_code == 405 and (methods := app.openapi()["paths"].get(request.scope["path"])):
            headers["Allow"] = ", ".join(methods).upper()
        return problem(error.status_code, error.detail, headers)

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][1:])) or "the body"
        return problem(422, f"The request is wrong at {place} ({first['msg']}); see /openapi.json.")
