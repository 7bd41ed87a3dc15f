"""Waiting for the model on behalf of a request."""

import asyncio
from concurrent.futures import Future

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from mmref.serve.limits import STOPPING, BusyError


async def job_reply(request: Request, job: Future) -> Response:
    """The job's result. A client that leaves gives up its place in the queue."""
    result, leaving = asyncio.wrap_future(job), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([result, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not result.done():
            raise ClientDisconnect
        return JSONResponse(result.result())
    except asyncio.CancelledError:  # The server's grace for stopping is over.
        raise BusyError(STOPPING) from None
    finally:
        result.cancel()
        leaving.cancel()
        del job, result  # With a refusal they form a cycle, which would keep the upload in memory.
