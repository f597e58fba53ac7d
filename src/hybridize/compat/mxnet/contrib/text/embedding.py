"""Word vectors from text files. Nothing is downloaded."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from hybridize._errors import FormatError
from hybridize.compat._common import listed, publish
from hybridize.compat.mxnet import base
from hybridize.compat.mxnet import ndarray as nd
from hybridize.compat.mxnet._registry import Registry
from hybridize.compat.mxnet.contrib.text.vocab import Vocabulary
from hybridize.compat.mxnet.numpy._array import handed_out

_KINDS = Registry("mxnet.contrib.text.embedding")
create = _KINDS.create


def _read(path: Path, delimiter: str, encoding: str) -> dict[str, Any]:
    """A token's first vector counts. A line with one number is fastText's header."""
    vectors: dict[str, Any] = {}
    try:
        with path.open(encoding=encoding) as file:
            for line in file:
                token, *numbers = line.rstrip().split(delimiter)
                if len(numbers) > 1:
                    vectors.setdefault(token, np.array(numbers, np.float32))
    except (OSError, ValueError) as error:
        raise FormatError(f"{path} cannot be read as word vectors: {error}.") from None
    if len({vector.size for vector in vectors.values()}) != 1:
        raise FormatError(f"{path} must have a token and equally many numbers on each line.")
    return vectors


class CustomEmbedding(Vocabulary):
    def __init__(
        self,
        pretrained_file_path: Any,
        elem_delim: str = " ",
        encoding: str = "utf8",
        init_unknown_vec: Any = nd.zeros,
        vocabulary: Vocabulary | None = None,
        unknown_token: Any = "<unk>",
    ) -> None:
        super().__init__(unknown_token=unknown_token)
        vectors = _read(Path(pretrained_file_path).expanduser(), elem_delim, encoding)
        self.vec_len = next(iter(vectors.values())).size
        unknown = vectors.pop(unknown_token, init_unknown_vec(shape=self.vec_len).asnumpy())
        self.idx_to_token = list(
            vocabulary.idx_to_token if vocabulary else [unknown_token, *vectors]
        )
        self.token_to_idx = {token: index for index, token in enumerate(self.idx_to_token)}
        rows = np.stack([vectors.get(token, unknown) for token in self.idx_to_token])
        self.idx_to_vec = handed_out(nd.array(rows))

    def get_vecs_by_tokens(self, tokens: Any, lower_case_backup: bool = False) -> Any:
        known = self.token_to_idx
        spelled = [t.lower() if lower_case_backup and t not in known else t for t in listed(tokens)]
        rows = self.idx_to_vec[nd.array(self.to_indices(spelled), dtype="int64")]
        return rows if isinstance(tokens, list) else rows[0]


class _Published(CustomEmbedding):
    _usual: str

    def __init__(
        self, pretrained_file_name: str | None = None, embedding_root: Any = None, **kwargs: Any
    ) -> None:
        folder = Path(
            embedding_root or Path(base.data_dir(), "embeddings"), type(self).__name__.lower()
        )
        super().__init__(folder / (pretrained_file_name or self._usual), **kwargs)


@_KINDS.register
class GloVe(_Published):
    _usual = "glove.840B.300d.txt"


@_KINDS.register
class FastText(_Published):
    _usual = "wiki.simple.vec"


def get_pretrained_file_names(embedding_name: str | None = None) -> Any:
    """The English ones, of fastText's many."""
    names = {
        "glove": [
            "glove.42B.300d.txt",
            *(f"glove.6B.{size}d.txt" for size in (50, 100, 200, 300)),
            "glove.840B.300d.txt",
            *(f"glove.twitter.27B.{size}d.txt" for size in (25, 50, 100, 200)),
        ],
        "fasttext": ["crawl-300d-2M.vec", "wiki.en.vec", "wiki.simple.vec"],
    }
    return names if embedding_name is None else names[embedding_name]


__getattr__, __dir__ = publish(globals(), also="create")
