"""A real server process on the loopback address, and models for it."""

import http.client
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import hybridize as hz
from hybridize import nn

LABELS = ["ant", "bee", "cat", "dog", "eel", "fox"]
PREPROCESS = {"resize": 8, "crop": 8, "mean": 0.5, "std": 0.25}
TABLE = np.arange(40, dtype="float32").reshape(10, 4)
DATATYPES = {"float32": "FP32", "float64": "FP64", "int64": "INT64"}


def wait_for(condition, seconds=120):
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.02)
    return found


class Server:
    def __init__(self, *arguments, env=None):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name) / "log"
        command = [sys.executable, "-m", "hybridize", "serve", "--port", "0", *map(str, arguments)]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=env)

    def __enter__(self):
        try:
            self.port = int(wait_for(self._announced)[1])
        except BaseException:
            self.__exit__()
            raise
        self.address = f"127.0.0.1:{self.port}"
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()

    def _announced(self):
        assert self.process.poll() is None, self.log
        return re.search(r"at http://127\.0\.0\.1:(\d+)\n", self.log)

    @property
    def log(self):
        return self._log.read_text()

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def send(self, path, body=None, headers=None, method=None, connection=None):
        """The status, and the reply as JSON where it is that."""
        used = connection or self.connect()
        body = json.dumps(body) if isinstance(body, dict | list) else body
        try:
            used.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
            reply = used.getresponse()
            data = reply.read()
        finally:
            if connection is None:
                used.close()
        is_json = reply.getheader("content-type") == "application/json"
        return reply.status, json.loads(data) if is_json else data

    def infer(self, model, connection=None, **arrays):
        """The status, and the first output or the error."""
        path = f"/v2/models/{model}/infer"
        status, reply = self.send(path, request(**arrays), connection=connection)
        if status != 200:
            return status, reply["error"]
        return status, np.reshape(reply["outputs"][0]["data"], reply["outputs"][0]["shape"])

    def metric(self, name):
        text = self.send("/metrics")[1].decode()
        return float(re.search(rf"^{re.escape(name)} (\S+)$", text, re.M)[1])


def request(**arrays):
    return {
        "inputs": [
            {
                "name": name,
                "datatype": DATATYPES[array.dtype.name],
                "shape": list(array.shape),
                "data": array.ravel().tolist(),
            }
            for name, array in arrays.items()
        ]
    }


def classifier():
    hz.manual_seed(0)
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 6)]
    return nn.Sequential(*layers).eval()


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        hz.manual_seed(1)
        self.embed, self.cell, self.out = nn.Embedding(7, 4), nn.GRUCell(4, 5), nn.Linear(5, 7)

    def forward(self, state):
        tokens = [hz.zeros((), dtype=hz.int64)]
        while tokens[-1] != 6 and len(tokens) < 12:
            state = self.cell(self.embed(tokens[-1]), state)
            tokens.append(hz.argmax(self.out(state)))
        return hz.stack(tokens)


def lookup(ids, scale):
    return hz.tensor(TABLE)[ids].sum(axis=1) * scale


def centre(x):
    return x - x.mean(axis=0)


def spin(x):
    """Never ends for a negative number."""
    while x < 1:
        x = x * 2
    return x


def fill(n):
    return hz.ones((n.item(),))


def save_models(folder):
    spec, scalar = hz.InputSpec, hz.InputSpec([])
    image = spec(["N", 3, 8, 8], name="image")
    hz.save(classifier(), folder / "classifier.hz", [image], preprocess=PREPROCESS, labels=LABELS)
    hz.save(Decoder(), folder / "decoder.hz", [spec([5])])
    hz.save(lookup, folder / "lookup.hz", [spec([None, None], "int64"), scalar])
    hz.save(spin, folder / "spin.hz", [scalar])
    specs = {"centre": [spec([None, 2])], "fill": [spec([], "int64")]}
    specs["outer"] = [spec([None])]
    tools = {"centre": centre, "fill": fill, "outer": lambda x: x[:, None] * x}
    hz.save(tools, folder / "tools.hz", specs)
