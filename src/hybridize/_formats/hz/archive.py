"""The zip archive around a model: its members, its version and its checksums."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import struct
import threading
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from hybridize._errors import FormatError
from hybridize._formats import extras, outlines
from hybridize._formats.hz import schema
from hybridize._formats.hz.document import FORMAT, read_document, tensors_among, write_document
from hybridize._formats.hz.schema import Malformed, expect, required
from hybridize._formats.model import Model
from hybridize._formats.untrusted_files import format_error, parse_json, read_buffer, reading_zip
from hybridize._ops.op import Array
from hybridize._runtime.known_graphs import note, noted
from hybridize._safetensors import parse_safetensors, safetensors_pieces

GRAPH, WEIGHTS, CHECKSUMS, ASSETS = "graph.json", "weights.safetensors", "checksums.json", "assets/"
# A member's header in a zip file ends with the lengths of the two fields that precede its data.
_LOCAL_HEADER = struct.Struct("<26xHH")
# How the graphs that we write begin, which tells their version before they are parsed.
_KNOWN_STARTS = tuple(
    f'{{"format":"{FORMAT}","version":{n + 1},'.encode() for n in range(schema.VERSION)
)
Pieces = tuple[int, Iterable[Any]]  # a member's length, and buffers that hold its bytes


def write_archive(model: Model, file: IO[bytes]) -> None:
    try:
        document, arrays = write_document(model)
        text = json.dumps(document, separators=(",", ":")).encode()
        # What could not be read again is refused now, while the user still has the model.
        read_document(json.loads(text), arrays, "")
    except (Malformed, TypeError) as error:
        raise FormatError(f"This model does not fit the .hz format: {error}.") from None
    members: dict[str, bytes | Pieces] = {GRAPH: text, WEIGHTS: safetensors_pieces(arrays)}
    members |= {ASSETS + name: data for name, data in model.assets.items()}
    write_members(members, file)


def write_members(members: Mapping[str, bytes | Pieces], file: IO[bytes]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        checksums = {name: _write_member(archive, name, data) for name, data in members.items()}
        _write_member(archive, CHECKSUMS, json.dumps(checksums).encode())


def _write_member(archive: zipfile.ZipFile, name: str, data: bytes | Pieces) -> str:
    """Returns its checksum."""
    # The default date keeps the bytes the same from one save to the next.
    member, digest = zipfile.ZipInfo(name), hashlib.sha256()
    member.external_attr = 0o644 << 16
    member.file_size, pieces = (len(data), [data]) if isinstance(data, bytes) else data
    with archive.open(member, "w") as stream:
        for piece in pieces:
            digest.update(piece)
            stream.write(piece)
    return digest.hexdigest()


def read_archive(file: IO[bytes], path: Any) -> Model:
    try:
        with reading_zip(file, path) as archive:
            members, checksums = _read_members(archive, file, path)
        text, weights = members.pop(GRAPH), members.pop(WEIGHTS)
        key = f"{checksums[GRAPH]} {checksums.get(WEIGHTS)}"
        with _checking(WEIGHTS, weights, checksums):
            arrays = parse_safetensors(weights, f"The {WEIGHTS} of {path}")

            read = functools.partial(_read_whole, text, arrays, path)
            if (outline := noted(key)) is None:
                model = read()
            else:
                model = outlines.model_from(key, outline, tensors_among(arrays), str(path), read)
        if outline is None and (outline := outlines.outline_of(key, model)) is not None:
            note(key, outline)
        for name, data in members.items():
            if not name.startswith(ASSETS) or not extras.is_asset_name(name):
                raise Malformed(f"it has the unknown member {name!r}")
            model.assets[name.removeprefix(ASSETS)] = data
        return model
    except Malformed as error:
        raise format_error(path, f"{error}.") from None


def _read_whole(text: bytes, arrays: dict[str, Array], path: Any) -> Model:
    document = parse_json(text, path)
    _check_version(document)
    return read_document(document, arrays, str(path))


def _read_members(
    archive: zipfile.ZipFile, file: IO[bytes], path: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The members and the checksums. That of the weights is yet to be compared.

    A newer version may differ in all but its graph.
    """
    present = {member.filename: member for member in archive.infolist()}

    def read(name: str) -> Any:
        if name not in present:
            raise Malformed(f"it is a zip archive, but lacks the {name} of a .hz file")
        if name in (GRAPH, CHECKSUMS) and present[name].file_size > schema.MAX_JSON_BYTES:
            raise Malformed(f"its {name} is larger than {schema.MAX_JSON_BYTES} bytes")
        return (
            _read_weights(archive, file, present[name]) if name == WEIGHTS else archive.read(name)
        )

    members = {GRAPH: read(GRAPH)}
    if not members[GRAPH].startswith(_KNOWN_STARTS):
        _check_version(parse_json(members[GRAPH], path))
    checksums = expect(parse_json(read(CHECKSUMS), path), dict, CHECKSUMS)
    members |= {name: read(name) for name in dict.fromkeys([WEIGHTS, *checksums]) if name != GRAPH}
    for name, data in members.items():
        if name != WEIGHTS and hashlib.sha256(data).hexdigest() != checksums.get(name):
            raise _damaged(name)
    return members, checksums


def _damaged(name: str) -> Malformed:
    return Malformed(f"its {name} does not match its checksum, so it is corrupt or edited")


@contextmanager
def _checking(name: str, data: Any, checksums: dict[str, Any]) -> Iterator[None]:
    """Compare a large member's checksum meanwhile. A mismatch explains any other error."""
    digest = hashlib.sha256()
    thread = threading.Thread(target=digest.update, args=(data,))
    try:
        thread.start()
    except RuntimeError:  # the process may have no more threads
        thread.run()
    try:
        yield
    finally:
        if thread.ident is not None:
            thread.join()
        if digest.hexdigest() != checksums.get(name):
            raise _damaged(name)


def _check_version(document: Any) -> None:
    if required(document, "format", str) != FORMAT:
        raise Malformed("it is not a hybridize model")
    version = required(document, "version", int)
    if version > schema.VERSION:
        raise Malformed(
            f"it has format version {version}, which is newer than the {schema.VERSION} that this "
            "release reads. Upgrade hybridize"
        )
    if version < 1:
        raise Malformed(f"there is no format version {version}")


def _read_weights(archive: zipfile.ZipFile, file: IO[bytes], member: zipfile.ZipInfo) -> Array:
    """The member's bytes, in the memory where the weights stay.

    `zipfile` would copy them and add a CRC to the checksum that follows, so it only inflates.
    """
    if member.compress_type != zipfile.ZIP_STORED:
        return np.frombuffer(bytearray(archive.read(member)), np.uint8)
    file.seek(member.header_offset)
    file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
    return read_buffer(file, member.compress_size)
