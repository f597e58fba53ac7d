"""Models and inputs as the command line names them."""

import zipfile

import pytest
from onnx_import.support import parse

import hybridize as hz
from hybridize._formats.model_names import open_named, parse_input


@pytest.mark.parametrize(
    ("text", "cause"), [("data:1X3X224X224", "Write it as"), ("data:1x3:float", "dtypes.*float32")]
)
def test_a_misspelt_input_is_refused(text, cause):
    with pytest.raises(hz.HybridizeError, match=cause):
        parse_input(text)


def test_a_misspelt_zoo_name_lists_the_zoo():
    with pytest.raises(FileNotFoundError, match="resnet5: .*resnet50"):
        open_named("resnet5")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_archive_keeps_each_label_on_its_line(tmp_path, encoding):
    model = parse("g (float[3] x) => (float[3] y) { y = Neg(x) }")
    with zipfile.ZipFile(tmp_path / "net.mar", "w") as archive:
        archive.writestr("net.onnx", model.SerializeToString())
        archive.writestr("synset.TXT", "\r\ncat \r\n猫\r\n\r\n".encode(encoding))
    assert open_named(str(tmp_path / "net.mar")).labels == ["", "cat", "猫"]
