import gzip
import io
import json
import random

import numpy as np
import pytest
from PIL import Image
from serve.harness import TABLE, request

INFER, HEADER = "/v2/models/lookup/infer", "Inference-Header-Content-Length"
IDS, SCALE = np.array([[1, 2]]), np.array(2, "float32")


def changed(**fields):
    document = request(ids=IDS, scale=SCALE)
    document["inputs"][0] |= fields
    return document


def binary(size=16, data=None):
    document = changed(data=None, parameters={"binary_data_size": size})
    text = json.dumps(document).encode()
    return text + (IDS.tobytes() if data is None else data), {HEADER: str(len(text))}


def png(width, height):
    Image.new("1", (width, height)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"name": "idz"}, "no input 'idz'. The model takes ['ids', 'scale']"),
        ({"name": "scale"}, "'scale' is given twice"),
        ({"datatype": "FP32"}, "'ids' must be INT64, not 'FP32'"),
        ({"shape": [2]}, "'ids' must have shape [-1, -1], not [2]"),
        ({"shape": [-1, 2]}, "'ids' must be sizes of 0 or more"),
        ({"shape": [10**18, 0], "data": []}, "'ids' is more than"),
        ({"data": [1]}, "'ids' of shape [1, 2] needs 2 values, not 1"),
        ({"data": [[1], [2]]}, "needs 2 values, not [2, 1]"),
        ({"data": [1, 2.5]}, "'ids' must hold int64 values, not 2.5"),
        ({"data": [1, "2"]}, "'ids' must hold int64 values, not '2'"),
        ({"data": [1, 2**63]}, "'ids' has a value that int64 cannot hold"),
        ({"data": [1, 10]}, "Index 10 is out of range"),
    ],
)
def test_a_wrong_input_is_named(server, fields, words):
    status, reply = server.send(INFER, changed(**fields))
    assert status == 400 and words in reply["error"]


def test_binary_lengths(server):
    assert server.send(INFER, *binary())[0] == 200
    for size, length in [(8, 8), (16, 8), (16, 24), (-16, 16)]:
        status, reply = server.send(INFER, *binary(size, bytes(length)))
        assert status == 400 and "'ids'" in reply["error"]
    assert server.send(INFER, binary()[0], {HEADER: "9999"})[0] == 400


def test_unknown_names(server, folder):
    assert server.send(INFER, changed() | {"outputs": [{"name": "y"}]})[0] == 400
    for path in ("/v2/models/x/infer", "/predictions/..%2Fspin.hz", "/v2/repository/models/x/load"):
        assert server.send(path, changed())[0] == 404
    assert server.send("/v2/models/lookup/versions/2/infer", changed())[0] == 404


def test_a_large_body_is_refused_unread(server):
    connection = server.connect()
    connection.putrequest("POST", INFER)
    connection.putheader("Content-Length", str(1 << 40))
    connection.endheaders()
    assert connection.getresponse().status == 413
    connection.close()
    assert server.send(INFER, iter([b" " * (1 << 19)] * 2 + [b" "]))[0] == 413
    assert server.send(INFER, gzip.compress(bytes(1 << 24)), {"Content-Encoding": "gzip"})[0] == 413


def test_large_images_are_refused(server):
    assert server.send("/predictions/classifier", png(1001, 1000))[0] == 413
    assert server.send("/predictions/classifier", png(4000, 4000))[0] == 413
    status, reply = server.send("/predictions/classifier", png(50_000, 1))
    assert status == 400 and "too large" in reply["error"]


def test_implied_allocations_are_refused(server):
    status, message = server.infer("tools.outer", x=np.zeros(50_000, "float32"))
    assert status == 413 and "'x' of shape [50000] would need 10000000000 bytes" in message
    status, message = server.infer("tools.fill", n=np.array(1 << 23))
    assert status == 413 and "a tensor of 33554432 bytes" in message
    status, message = server.infer("tools.fill", n=np.array(1 << 20))
    assert status == 413 and "The outputs have" in message
    assert server.infer("tools.fill", n=np.array(1 << 62))[0] == 413
    assert server.infer("tools.fill", n=np.array(3))[1].tolist() == [1, 1, 1]


@pytest.mark.parametrize("model", ["gate", "lenet", "classifier"])
def test_bad_files_and_shapes_show_no_path(server, folder, model):
    bodies = [
        b"",
        b"words",
        png(9, 9)[:45],
        npy(np.array([{}])),
        npy(np.zeros((2, 5))),
        b"[" * 9999,
    ]
    for body in bodies:
        status, reply = server.send(f"/predictions/{model}", body)
        assert status == 400
        assert not any(word in reply["error"] for word in (str(folder), ".py", "Traceback"))


ODD = [
    None,
    True,
    -1,
    0,
    3,
    2**70,
    1e308,
    float("nan"),
    "",
    "\ud800",
    "INT64",
    [],
    {},
    [[]],
    [0, 0],
]


def mutated(item, rng):
    if not isinstance(item, dict | list) or not item or rng.random() < 0.15:
        return rng.choice(ODD)
    key = rng.choice(list(item) if isinstance(item, dict) else range(len(item)))
    item = item.copy()
    item[key] = mutated(item[key], rng)
    return item


def damaged(data, rng):
    at = rng.randrange(len(data))
    return data[:at] + rng.randbytes(rng.randrange(3)) + data[at + rng.choice([0, 1, 1, 9999]) :]


def test_fuzz(server, folder):
    rng, connection = random.Random(0), server.connect()
    options = {"timeout": 10**7, "binary_data_output": False}
    document = changed(parameters={}) | {"id": "a", "parameters": options}
    document["outputs"] = [{"name": "output", "parameters": {"binary_data": True}}]
    image, array = png(9, 9), npy(np.zeros((1, 3, 8, 8), "float32"))
    form = (
        b'--b\r\nContent-Disposition: form-data; name="data"; filename="x"\r\n\r\n%b\r\n--b--\r\n'
    )
    multipart = {"Content-Type": "multipart/form-data; boundary=b"}
    makers = [
        lambda: (INFER, json.dumps(mutated(document, rng))),
        lambda: (INFER, damaged(binary()[0], rng), binary()[1]),
        lambda: ("/predictions/lookup", json.dumps(mutated({"ids": [[1]], "scale": 2}, rng))),
        lambda: ("/predictions/classifier", damaged(image, rng)),
        lambda: ("/predictions/classifier", damaged(array[:140], rng) + array[140:]),
        lambda: ("/predictions/classifier", damaged(form % image, rng), multipart),
    ]
    statuses = set()
    for _ in range(1500):
        arguments = rng.choice(makers)()
        status, reply = server.send(*arguments, connection=connection)
        statuses.add(status)
        assert status in (200, 400, 413, 504), (arguments, server.log[-2000:])
        assert status == 200 or not any(s in reply["error"] for s in (str(folder), ".py"))
    connection.close()
    assert {200, 400} <= statuses and "Traceback" not in server.log
    np.testing.assert_array_equal(
        server.infer("lookup", ids=IDS, scale=SCALE)[1], [2 * (TABLE[1] + TABLE[2])]
    )
