import json

import pytest
from serve.harness import Server
from text.text_models import TEMPLATE, byte_tokenizer, echo, hybridize, squares, write_checkpoint

import hybridize as hz


@pytest.fixture(scope="session")
def text_folder(tmp_path_factory):
    """`tiny` is a checkpoint, and `tiny.hz` its conversion. The other files are written by hand."""
    folder = tmp_path_factory.mktemp("text")
    write_checkpoint(folder / "tiny")
    hybridize("convert", folder / "tiny", folder / "tiny.hz")
    ids, tokenizer = [hz.InputSpec([None], "int64")], {"tokenizer.json": byte_tokenizer().to_str()}
    hz.save(echo, folder / "bare.hz", ids, assets=tokenizer)
    config = json.dumps({"max_position_embeddings": 1 << 40})
    more = {"chat_template.jinja": TEMPLATE, "config.json": config}
    hz.save(echo, folder / "echo.hz", ids, assets=tokenizer | more)
    hz.save(squares, folder / "squares.hz", [hz.InputSpec([None])])
    return folder


@pytest.fixture(scope="session")
def text_server(text_folder):
    with Server(*sorted(text_folder.glob("*.hz"))) as server:
        yield server
