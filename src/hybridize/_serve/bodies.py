"""Reading a request's body, never past the limit."""

from __future__ import annotations

import zlib

from starlette.requests import ClientDisconnect, Request

from hybridize._serve.limits import Refusal, shown


def _too_large(limit: int) -> Refusal:
    return Refusal(413, f"The body is larger than the limit of {limit} bytes.")


async def read_body(request: Request, limit: int) -> bytes:
    if int(request.headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            size += len(chunk)
            if size > limit:
                raise _too_large(limit)
            chunks.append(chunk)
    except ClientDisconnect:
        raise Refusal(400, "The body was cut short.") from None
    return b"".join(chunks)


def decompressed(body: bytes, encoding: str, limit: int) -> bytes:
    if encoding.lower() in ("", "identity"):
        return body
    if encoding.lower() not in ("gzip", "deflate"):
        raise Refusal(415, f"Content-Encoding must be gzip or deflate, not {shown(encoding)}.")
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # either header
    try:
        body = stream.decompress(body, limit + 1)
    except zlib.error:
        raise Refusal(400, f"The body is not valid {encoding} data.") from None
    if len(body) > limit:
        raise _too_large(limit)
    if not stream.eof or stream.unused_data:
        raise Refusal(400, f"The body is not one whole stream of {encoding} data.")
    return body
