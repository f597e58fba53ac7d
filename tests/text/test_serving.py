import json

import numpy as np
import openai
import pytest
from serve.harness import request, wait_for
from text.text_models import CONTEXT, expected_answer

import hybridize as hz
from hybridize._serve.endpoints import endpoint_of
from hybridize._serve.limits import Limits

# The client counts plain completions as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
MESSAGES = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}]


@pytest.fixture
def client(text_server):
    with openai.OpenAI(
        base_url=f"http://{text_server.address}/v1", api_key="-", max_retries=0
    ) as c:
        yield c


def test_the_text_models_are_listed(client):
    assert [model.id for model in client.models.list()] == ["bare", "echo", "tiny"]
    assert client.models.retrieve("tiny").id == "tiny"


def test_chat_is_that_of_transformers_streamed_or_not(client, text_folder):
    text, prompt_tokens, new_tokens = expected_answer(text_folder / "tiny", MESSAGES, 20)
    asked = {"model": "tiny", "messages": MESSAGES, "max_completion_tokens": 20, "temperature": 0}
    reply = client.chat.completions.create(**asked)
    (choice,) = reply.choices
    assert (choice.message.role, choice.message.content) == ("assistant", text)
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (prompt_tokens, new_tokens)
    assert choice.finish_reason == ("length" if new_tokens == 20 else "stop")

    with client.chat.completions.stream(**asked, stream_options={"include_usage": True}) as stream:
        pieces = [event.delta for event in stream if event.type == "content.delta"]
        whole = stream.current_completion_snapshot
    assert len(pieces) > 3 and "".join(pieces) == text
    assert (whole.choices[0].message.role, whole.usage) == ("assistant", reply.usage)
    assert whole.choices[0].finish_reason == choice.finish_reason


def test_a_seed_repeats_a_sample(client):
    def sample(**settings):
        return client.completions.create(model="tiny", prompt="Hello", **settings).choices[0].text

    assert sample(seed=1) == sample(seed=1) != sample(seed=2)
    assert sample(temperature=2) != sample(temperature=2)
    assert sample(top_p=0) == sample(temperature=0)


@pytest.mark.parametrize(
    ("settings", "text", "reason", "count"),
    [
        ({"max_tokens": 13}, "a€ 🙂é.a", "length", 13),
        ({"max_tokens": 2}, "a\N{REPLACEMENT CHARACTER}", "length", 2),
        ({"stop": "🙂é"}, "a€ ", "stop", 11),
        ({"stop": ["€!", ".a", "é.b"], "max_tokens": 50}, "a€ 🙂é", "stop", 13),
        ({"stop": "é.b", "max_tokens": 12}, "a€ 🙂é.", "length", 12),
    ],
)
def test_characters_stay_whole_and_stop_strings_are_left_out(client, settings, text, reason, count):
    asked = {"model": "echo", "prompt": "a€ 🙂é.", **settings}
    reply = client.completions.create(**asked)
    assert (reply.choices[0].text, reply.choices[0].finish_reason) == (text, reason)
    assert (reply.usage.completion_tokens, reply.usage.total_tokens) == (count, 12 + count)
    choices = [chunk.choices[0] for chunk in client.completions.create(**asked, stream=True)]
    assert "".join(choice.text for choice in choices) == text
    assert [choice.finish_reason for choice in choices] == [None] * (len(choices) - 1) + [reason]


@pytest.mark.parametrize(
    ("change", "param", "words"),
    [
        ({"prompt": "a" * CONTEXT}, "prompt", f"holds {CONTEXT} tokens"),
        ({"prompt": "a" * 100_000}, "prompt", f"holds {CONTEXT} tokens"),
        ({"max_tokens": CONTEXT}, "max_tokens", f"at most {CONTEXT - 1}"),
        ({"prompt": ""}, "prompt", "no tokens"),
        ({"prompt": [1, 257]}, "prompt", "from 0 to 256"),
        ({"prompt": ["a", "b"]}, "prompt", "one string"),
        ({"max_tokens": 0}, "max_tokens", "at least 1"),
        ({"max_tokens": True}, "max_tokens", "whole number"),
        ({"temperature": -1}, "temperature", "from 0 to 2"),
        ({"top_p": "high"}, "top_p", "from 0 to 1"),
        ({"seed": 1 << 64}, "seed", "64 bits"),
        ({"stop": [""]}, "stop", "strings"),
        ({"n": 2}, "n", "can only be 1"),
        ({"extra_body": {"temprature": 1}}, "temprature", "no setting"),
        ({"model": "echo", "temperature": 0.5}, "temperature", "takes no temperature"),
        ({"model": "squares"}, None, "no tokenizer.json"),
    ],
)
def test_a_bad_completion_is_refused(client, change, param, words):
    with pytest.raises(openai.BadRequestError, match=words) as refusal:
        client.completions.create(**{"model": "tiny", "prompt": "a", "stream": True} | change)
    assert (refusal.value.param, refusal.value.type) == (param, "invalid_request_error")
    assert (refusal.value.code == "context_length_exceeded") == ("holds" in refusal.value.message)


def test_other_errors_have_openais_format(client, text_server):
    for model, messages, words in (
        ("bare", MESSAGES, "no chat template"),
        ("tiny", [], "one or more"),
        ("tiny", [{"role": "king", "content": "a"}], "role must be"),
        ("tiny", [{"role": "user", "content": [{"type": "image_url"}]}], "must be text"),
        ("tiny", [{"role": "tool", "content": "a"}], "No tools"),
    ):
        with pytest.raises(openai.BadRequestError, match=words):
            client.chat.completions.create(model=model, messages=messages)
    with pytest.raises(openai.NotFoundError) as refusal:
        client.chat.completions.create(model="other", messages=MESSAGES)
    assert refusal.value.code == "model_not_found"
    for body in (b"{", b"[]", b'{"model": "tiny", "prompt": "\\ud800"}', None):
        status, reply = text_server.send("/v1/completions", body)
        assert (status, reply["error"]["type"]) == (400 if body else 405, "invalid_request_error")


def events(reply):
    return [json.loads(line[5:]) for line in reply.splitlines() if line]


def test_any_generator_streams(text_server):
    status, reply = text_server.send("/predictions/squares", [2, 3])
    assert (status, events(reply)) == (200, [[2, 3], [4, 9], [16, 81]])
    _, reply = text_server.send("/v2/models/squares/infer", request(x=np.float32([5])))
    assert [event["outputs"][0]["data"] for event in events(reply)] == [[5], [25]]
    assert text_server.send("/predictions/squares", [-1])[0] == 400
    first, last = events(text_server.send("/predictions/squares", [7])[1])
    assert first == [7] and "unlucky" in last["error"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/completions", {"model": "echo", "prompt": "a", "max_tokens": 1 << 39}),
        ("/v1/chat/completions", {"model": "echo", "messages": MESSAGES, "stream": True}),
        ("/predictions/squares", [0]),
    ],
)
def test_a_client_that_leaves_stops_its_loop(text_server, path, body):
    """Four loops at most run at once, so the fifth starts only if an earlier one has ended."""
    model = "squares" if "squares" in path else "echo"
    items, pending = (
        f'hybridize_{n}{{model="{model}"}}' for n in ("items_total", "pending_requests")
    )
    for _ in range(5):
        before, connection = text_server.metric(items), text_server.connect()
        connection.request("POST", path, json.dumps(body))
        wait_for(lambda before=before: text_server.metric(items) > before, 20)
        connection.close()
        wait_for(lambda: text_server.metric(pending) == 0, 20)
    assert "Traceback" not in text_server.log


def test_a_text_model_is_served_again_without_its_graph(text_folder):
    points = [hz.load(text_folder / "tiny.hz").entry_point() for _ in range(2)]
    first, again = (
        endpoint_of("tiny", point, Limits(1, 0, 1, 30, 1 << 20, 1 << 30, 1)).writer
        for point in points
    )
    assert again.graph.is_pending and again.inputs[1:] == first.inputs[1:]
