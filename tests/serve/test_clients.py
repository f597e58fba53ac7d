"""Real clients against a real server."""

import contextlib
import io
import json
import shutil
import subprocess

import numpy as np
import pytest
import tritonclient.http as triton
from PIL import Image
from serve.harness import LABELS, PREPROCESS, Decoder, Server, classifier
from tritonclient.utils import InferenceServerException

import hybridize as hz

RANDOM = np.random.default_rng(0)
both_encodings = pytest.mark.parametrize("binary", [False, True], ids=["json", "binary"])


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as client:
        yield client


def infer(client, model, array, binary, **options):
    """Names and types come from the metadata, as a generic client finds them."""
    assert client.is_model_ready(model)
    about = client.get_model_metadata(model)
    given = triton.InferInput(
        about["inputs"][0]["name"], array.shape, about["inputs"][0]["datatype"]
    )
    given.set_data_from_numpy(array, binary_data=binary)
    wanted = [triton.InferRequestedOutput(o["name"], binary_data=binary) for o in about["outputs"]]
    result = client.infer(model, [given], outputs=wanted or None, request_id="7", **options)
    reply = result.get_response()
    assert reply["id"] == "7" and (not wanted or ("data" in reply["outputs"][0]) != binary)
    return result.as_numpy(reply["outputs"][0]["name"])


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.get_server_metadata()["version"] == hz.__version__
    about = client.get_model_metadata("classifier", "1")
    assert about["inputs"] == [{"name": "image", "datatype": "FP32", "shape": [-1, 3, 8, 8]}]
    assert about["outputs"] == [{"name": "output", "datatype": "FP32", "shape": [-1, 6]}]
    assert not client.is_model_ready("nothing")
    with pytest.raises(InferenceServerException, match="no model 'nothing'"):
        client.get_model_metadata("nothing")


@both_encodings
@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_classifier(client, binary, compression):
    x = RANDOM.standard_normal((3, 3, 8, 8), "float32")
    got = infer(client, "classifier", x, binary, request_compression_algorithm=compression)
    np.testing.assert_allclose(got, classifier()(hz.tensor(x)).numpy(), atol=1e-5)


@both_encodings
@pytest.mark.parametrize("model", ["lenet", "digits"])
def test_mxnet_model_gives_what_mxnet_gave(client, folder, model, binary):
    recorded = np.load(folder / "mxnet_lenet" / "io.npz")
    x, expected = recorded["in1_0"], recorded["out1_0"]
    np.testing.assert_allclose(infer(client, model, x, binary), expected, atol=1e-5)


@both_encodings
def test_decoder(client, binary):
    for state in 3 * RANDOM.standard_normal((4, 5), "float32"):
        expected = Decoder()(hz.tensor(state)).numpy()
        np.testing.assert_array_equal(infer(client, "decoder", state, binary), expected)


@both_encodings
@pytest.mark.parametrize("model", ["gate", "typed"])
def test_gluon_block_takes_both_branches(client, model, binary):
    x = np.array([[1, 2, 3], [0, 1, 1]], "float32")
    np.testing.assert_allclose(infer(client, model, x, binary), [[3, 3], [1, 1]])
    np.testing.assert_allclose(infer(client, model, -x[:1], binary), [[6, 6]])


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@pytest.mark.parametrize("how", ["-X POST -T {}", "-T {}", "-F data=@{}", "--data-binary @{}"])
@pytest.mark.parametrize("suffix", [".png", ".npy", ".json"])
def test_curl(server, tmp_path, how, suffix):
    Image.fromarray(RANDOM.integers(0, 256, (20, 30, 3), "uint8")).save(tmp_path / "x.png")
    x = hz.data.preprocess_image(tmp_path / "x.png", **PREPROCESS)[None]
    np.save(tmp_path / "x.npy", x)
    (tmp_path / "x.json").write_text(json.dumps(x.tolist()))
    url = f"http://{server.address}/predictions/classifier"
    command = ["curl", "-s", "--noproxy", "*", *how.format(f"x{suffix}").split(), url]
    reply = json.loads(subprocess.check_output(command, cwd=tmp_path, timeout=60))
    expected = classifier()(hz.tensor(x)).softmax(-1).numpy()[0]
    best = np.argsort(-expected)[:5]
    assert [item["class"] for item in reply] == [LABELS[index] for index in best]
    np.testing.assert_allclose([item["probability"] for item in reply], expected[best], atol=1e-5)


def test_archive_gives_labels_and_runs_no_handler(server, folder):
    pixels, file = RANDOM.integers(0, 256, (28, 28), "uint8"), io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    scores = hz.load(folder / "mxnet_lenet")(pixels[None, None].astype("float32")).numpy()
    status, reply = server.send("/predictions/digits", file.getvalue())
    assert (status, reply[0]["class"]) == (200, f"digit {scores.argmax()}")
    assert "is not run" in server.log and not (folder / "ran").exists()


def test_predictions_by_name_and_entry_points(server):
    assert server.send("/ping") == (200, {"status": "Healthy"})
    assert server.send("/predictions/lookup", {"scale": 2, "ids": [[1]]})[1] == [[8, 10, 12, 14]]
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):  # PowerShell writes the last two
        body = "\r\n[[1, 2], [3, 6]]".encode(encoding)
        assert server.send("/predictions/tools.centre", body)[1] == [[-1, -2], [1, 2]]
    x = np.arange(200)
    np.testing.assert_array_equal(
        server.send("/predictions/tools.outer", x.tolist())[1], np.outer(x, x)
    )


def test_metrics_log_and_description(server):
    server.send("/predictions/tools.fill", "2")
    assert server.metric('hybridize_requests_total{model="tools.fill",status="200"}') >= 1
    assert '"POST /predictions/tools.fill HTTP/1.1" 200' in server.log
    operation = server.send("/openapi.json")[1]["paths"]["/v2/models/{model}/infer"]["post"]
    assert "classifier" in operation["parameters"][0]["schema"]["enum"]


def test_a_raw_binary_request(server):
    image = RANDOM.standard_normal((2, 3, 8, 8), np.float32)
    path, headers = "/v2/models/classifier/infer", {"Inference-Header-Content-Length": "0"}
    with contextlib.closing(server.connect()) as connection:
        connection.request("POST", path, image.tobytes(), headers)
        reply = connection.getresponse()
        length = int(reply.headers["Inference-Header-Content-Length"])
        result = triton.InferenceServerClient.parse_response_body(
            reply.read(), header_length=length
        )
    np.testing.assert_allclose(result.as_numpy("output"), classifier()(image), atol=1e-5)
    assert server.send(path, image.tobytes()[:-4], headers)[0] == 400


def test_the_older_routes_of_the_mxnet_model_server(server):
    image = RANDOM.standard_normal((1, 3, 8, 8)).tolist()
    expected = server.send("/predictions/classifier", image)
    assert expected[0] == 200
    for path in (
        "/classifier/predict",
        "/models/classifier/invoke",
        "/invocations?model_name=classifier",
    ):
        assert server.send(path, image) == expected
    assert server.send("/invocations", image)[0] == 400
    assert server.send("/api-description") == server.send("/openapi.json")


def test_an_input_that_no_output_needs_is_ignored(tmp_path):
    specs = [hz.InputSpec((None,), name=name) for name in ("mask", "x")]
    hz.save(hz.to_static(lambda mask, x: x * 2), tmp_path / "m.onnx", specs)
    inputs = [triton.InferInput(name, [1], "FP32") for name in ("mask", "x")]
    for value, given in enumerate(inputs, 2):
        given.set_data_from_numpy(np.float32([value]))
    with (
        Server(tmp_path / "m.onnx") as server,
        triton.InferenceServerClient(server.address) as client,
    ):
        assert client.infer("m", inputs).as_numpy("output").tolist() == [6]
        assert server.send("/invocations", {"mask": [2], "x": [3]}) == (200, [6])
