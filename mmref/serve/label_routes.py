"""The routes through which the page works on a folder."""

import hashlib
import os
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse

from mmref.datasets.masks import read_mask
from mmref.serve import schemas
from mmref.serve.fields import read_fields
from mmref.serve.intake import Intake
from mmref.serve.label_checks import checked
from mmref.serve.label_store import LabelStore, Photos, StaleError, version_of
from mmref.serve.prelabelling import Prelabelling
from mmref.serve.replies import job_reply
from mmref.serve.service import PREVIEW_SIDE, Service
from mmref.serve.worker import Worker
from mmref.utils.photos import photo_size

_REVIEWED_AT_ONCE = 500


def folder_key(store: LabelStore) -> str:
    """It starts each address, so that a tab left open never writes to another folder."""
    return hashlib.sha256(os.fsencode(store.folder.root)).hexdigest()[:16]


def label_routes(run: Prelabelling, service: Service, worker: Worker, uploads: Intake) -> APIRouter:
    store, folder = run.store, run.store.folder
    router = APIRouter(prefix=f"/folders/{folder_key(store)}", include_in_schema=False)

    def locate(mask: str) -> Path:
        return folder.inside(mask.replace("\\", "/"))

    def versioned(photos: Photos) -> Response:
        return JSONResponse(
            [
                {"photo": photo, "version": version_of(labels), "labels": list(map(asdict, labels))}
                for photo, labels in photos.items()
            ]
        )

    @router.get("/photos")
    def list_photos() -> Response:
        folder.scan()
        return JSONResponse(store.photos())

    @router.post("/photos")
    async def add_photo(request: Request, name: str) -> str:
        with uploads.admit(request) as bounded:
            return await run_in_threadpool(folder.add, schemas.SentFile(name, await bounded.body()))

    @router.get("/picture")
    def picture(
        request: Request,
        name: str,
        side: Annotated[int, Query(gt=0, le=PREVIEW_SIDE)] = PREVIEW_SIDE,
    ) -> Response:
        status = (path := folder.path(name)).stat()
        width, height = photo_size(path)
        headers = {"ETag": f'"{status.st_mtime_ns}-{status.st_size}"', "Size": f"{width} {height}"}
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return Response(None, 304, headers)
        return Response(folder.picture(name, side), 200, headers, "image/jpeg")

    @router.get("/mask")
    def mask(name: str) -> Response:
        return JSONResponse(read_mask(locate(name), (0, 0, 1e9, 1e9), None))

    @router.post("/encode")
    async def encode(request: Request, name: str) -> Response:
        with uploads.admit(request) as bounded:
            await bounded.body()
        job = worker.submit(lambda: service.keep(schemas.PhotoUpload(photo=folder.read(name))))
        return await job_reply(request, job)

    @router.get("/overview")
    def overview(since: str = "") -> Response:
        reply = {**store.overview(since), "photos": len(folder.sizes), "run": run.progress}
        return JSONResponse(reply)

    @router.get("/least-sure")
    def least_sure() -> list[dict]:
        return store.least_sure(_REVIEWED_AT_ONCE)

    @router.post("/labels")
    async def read_labels(request: Request) -> Response:
        with uploads.admit(request) as bounded:
            asked = schemas.validated(schemas.PhotoNames, await read_fields(bounded))
        return await run_in_threadpool(lambda: versioned(store.read(asked.photos)))

    @router.put("/labels")
    async def write_labels(request: Request) -> Response:
        with uploads.admit(request) as bounded:
            sent = schemas.validated(schemas.NewLabels, await read_fields(bounded)).photos

        def change(old: Photos) -> Photos:
            if any(version_of(old[x.photo]) != x.version for x in sent):
                raise StaleError("These labels were changed meanwhile.")
            return {
                x.photo: checked(x.labels, photo_size(folder.path(x.photo)), old[x.photo], locate)
                for x in sent
            }

        photos = [x.photo for x in sent]
        return await run_in_threadpool(lambda: versioned(store.update(photos, change)))

    @router.post("/run")
    async def start_run(request: Request) -> Response:
        with uploads.admit(request) as bounded:
            asked = schemas.validated(schemas.Sentences, await read_fields(bounded))
        return await job_reply(request, worker.submit(partial(run.start, asked)))

    @router.delete("/run")
    async def stop_run() -> None:
        run.stop()

    return router
