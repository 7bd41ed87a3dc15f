"""The routes."""

import mimetypes
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.requests import ClientDisconnect

from mmref import __version__, sample
from mmref.serve import schemas
from mmref.serve.corrections import read_table, write_corrections
from mmref.serve.fields import read_fields
from mmref.serve.intake import Intake
from mmref.serve.label_routes import folder_key, label_routes
from mmref.serve.label_store import StaleError
from mmref.serve.limits import MAX_ZIPPED_PHOTOS, MB, BusyError, Limits
from mmref.serve.prelabelling import Prelabelling
from mmref.serve.replies import job_reply
from mmref.serve.service import Service, UnknownPhotoError
from mmref.serve.worker import Worker
from mmref.utils.errors import MMRefError

PAGE = Path(__file__).parent / "page"
_QUICK_EXPRESSIONS = 4
_STATUSES = {
    MMRefError: 422,
    UnknownPhotoError: 404,
    StaleError: 409,
    BusyError: 503,
    ClientDisconnect: 400,
}
_REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": schemas.Refusal, "description": "The request cannot be used as it is."},
    503: {"model": schemas.Refusal, "description": "Busy. Try again after `Retry-After` seconds."},
}
_CORRECTIONS_FORM = {
    "type": "object",
    "required": ["photo", "corrections"],
    "properties": {
        "photo": {"type": "array", "items": schemas.FILE_SCHEMA},
        "corrections": {
            "type": "string",
            "description": "A JSON list. Its `photo` counts the photos of this request from 0.",
            "examples": ['[{"photo": 0, "text": "the left cup", "box": [12, 40, 96, 120]}]'],
        },
    },
}

mimetypes.add_type("text/javascript", ".js")  # Windows may call it plain text.


def build_app(
    service: Service, worker: Worker, name: str, limits: Limits, prelabelling: Prelabelling | None
) -> FastAPI:
    """With `prelabelling`, the page works on its folder."""
    app = FastAPIOffline(
        title="mmref",
        summary="Find the object that a sentence refers to.",
        version=__version__,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        exception_handlers={kind: _refusing(status) for kind, status in _STATUSES.items()},
    )
    uploads = Intake(
        2 * limits.queue,  # As many again as are queued may be on their way.
        limits.upload_bytes,
        limits.upload_seconds,
        "Send a smaller photo, or start the server with a higher --max-upload.",
    )
    zips = Intake(2, limits.zip_bytes, limits.upload_seconds, "Send fewer photos at once.")

    @app.post("/ground", **_documented(schemas.Question.model_json_schema(), list[schemas.Answer]))
    async def ground(request: Request) -> Response:
        """An answer for each expression, in the order asked, as `mmref predict --json` gives."""
        with uploads.admit(request) as bounded:
            question = schemas.validated(schemas.Question, await read_fields(bounded))
            is_slow = question.photo or question.masks or len(question.text) > _QUICK_EXPRESSIONS
            answer = partial(service.ground, question)
            return await job_reply(request, worker.submit(answer, is_quick=not is_slow))

    @app.post("/photos", **_documented(schemas.PhotoUpload.model_json_schema(), schemas.KeptPhoto))
    async def keep_photo(request: Request) -> Response:
        """Encode a photo once, to ask about by its id. `/ground` gives 404 once it is forgotten."""
        with uploads.admit(request) as bounded:
            upload = schemas.validated(schemas.PhotoUpload, await read_fields(bounded))
            return await job_reply(request, worker.submit(partial(service.keep, upload)))

    @app.post("/corrections", response_class=_Zip, **_documented(_CORRECTIONS_FORM))
    async def zip_corrections(request: Request) -> Response:
        """A zip of these photos and a plain table of these boxes. The server keeps nothing."""
        with zips.admit(request) as bounded:
            async with bounded.form(max_files=MAX_ZIPPED_PHOTOS + 1, max_fields=10) as form:
                file = tempfile.TemporaryFile()  # noqa: SIM115  # The reply closes it.
                try:
                    await run_in_threadpool(write_corrections, form, limits.upload_bytes, file)
                except BaseException:
                    file.close()
                    raise
        disposition = {"Content-Disposition": 'attachment; filename="corrections.zip"'}
        return _Zip(_chunks(file), headers=disposition)

    @app.post("/outlines", include_in_schema=False)
    async def outlines(request: Request) -> Response:
        with uploads.admit(request) as bounded:
            asked = schemas.validated(schemas.Boxes, await read_fields(bounded))
            return await job_reply(request, worker.submit(partial(service.outline, asked)))

    @app.post("/table", include_in_schema=False)
    async def table(request: Request, name: str) -> Response:
        with uploads.admit(request) as bounded:
            sent = schemas.SentFile(name, await bounded.body())
            return JSONResponse(await run_in_threadpool(read_table, sent))

    @app.get("/folder", include_in_schema=False)
    async def folder() -> dict | None:
        if prelabelling is None:
            return None
        own_name = prelabelling.store.folder.root.name.encode(errors="replace").decode()
        return {"key": folder_key(prelabelling.store), "name": own_name}

    @app.get("/health")
    async def health() -> schemas.Health:
        """Answers at once, however busy the model is."""
        return schemas.Health(
            status="ok",
            version=__version__,
            model=name,
            backend=service.model.backend.name,
            waiting=worker.waiting,
        )

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(PAGE / "index.html")

    @app.get("/samples/{name}.jpg", include_in_schema=False)
    async def sample_photo(name: str) -> Response:
        return FileResponse(sample(name))

    if prelabelling:
        app.include_router(label_routes(prelabelling, service, worker, uploads))
    app.mount("/page", StaticFiles(directory=PAGE))
    return app


class _Zip(StreamingResponse):
    media_type = "application/zip"


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(partial(file.read, MB), b"")


def _refusing(status: int) -> Callable:
    async def refuse(request: Request, error: Exception) -> Response:
        headers = {"Retry-After": "1"} if status == 503 else None
        return JSONResponse({"detail": str(error)}, status, headers)

    return refuse


def _documented(form: dict, reply: Any = None) -> dict[str, Any]:
    """A route's options for OpenAPI. Routes read their own bodies, to bound them as they come."""
    lists = [name for name, field in form["properties"].items() if field["type"] == "array"]
    body = {"schema": form, "encoding": {name: {"explode": True} for name in lists}}
    return {
        "response_model": reply,
        "responses": _REFUSALS,
        "openapi_extra": {
            "requestBody": {"required": True, "content": {"multipart/form-data": body}}
        },
    }
