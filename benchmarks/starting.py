"""A new process with a warm cache, from its first import to its first result.

As a script it prints the most memory that a server of a text model holds, after some requests:

    python benchmarks/starting.py smol.hz
"""

import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import hf_hub_download
from startup import START, child
from timing import OURS, interleave

LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MESSAGES = [{"role": "user", "content": "What is the capital of France?"}]
# Each model's place on the hub, and its inputs as code.
ON_THE_HUB = {
    "minilm": (
        ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        "[np.ones((1, 32), np.int64)] * 3",
    ),
    "piper": (
        ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        "[np.ones((1, 32), np.int64), np.array([32]), np.array([0.6, 1, 0.8], np.float32)]",
    ),
}


def warm(codes, rounds):
    """The first runs fill the caches of code and of bytecode, which an installed package has."""
    with tempfile.TemporaryDirectory() as folder:

        def measure(code):
            keeping = (
                f"import sys; sys.dont_write_bytecode = False; sys.pycache_prefix = {folder!r}"
            )
            return child(keeping + START + code)

        for code in codes.values():
            measure(code)
        return interleave(codes, measure, rounds), 0


def onnx_file(model, folder):
    if model in ON_THE_HUB:
        place, inputs = ON_THE_HUB[model]
        return hf_hub_download(*place), inputs
    import peers
    from inference import normal, resnet50_pair

    path = Path(folder, "resnet50.onnx")
    path.write_bytes(peers.onnx_bytes(resnet50_pair()[1], normal(1, 3, 224, 224)))
    return str(path), "[x]"


def from_onnx(model):
    with tempfile.TemporaryDirectory() as folder:
        path, inputs = onnx_file(model, folder)
        theirs = f"import onnxruntime as rt; s = rt.InferenceSession({path!r})\n"
        theirs += f"s.run(None, dict(zip([i.name for i in s.get_inputs()], {inputs})))"
        ours = f"import hybridize as hz; hz.load({path!r})(*{inputs})"
        return warm({OURS: ours, "ONNX Runtime": theirs}, 9)


def first_token():
    """Both read the tokenizer and apply the chat template. Ours has int8 weights."""
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "model.hz"))
        convert = ["-m", "hybridize", "convert", LANGUAGE_MODEL, path, "--weights", "int8"]
        subprocess.run([sys.executable, *convert], check=True, capture_output=True)
        arguments = ["run", path, "--prompt", MESSAGES[0]["content"], "--max-tokens", "1"]
        ours = f"""import contextlib; from hybridize._cli import main; sys.argv[1:] = {arguments}
with contextlib.suppress(SystemExit): main()"""
        theirs = f"""from transformers import AutoModelForCausalLM, AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained({LANGUAGE_MODEL!r}, local_files_only=True)
model = AutoModelForCausalLM.from_pretrained({LANGUAGE_MODEL!r}, local_files_only=True)
ids = tokenizer.apply_chat_template({MESSAGES}, add_generation_prompt=True, return_tensors="pt")
print(tokenizer.decode(model.generate(**ids, max_new_tokens=1, do_sample=False)[0, -1:]))"""
        return warm({OURS: ours, "transformers": theirs}, 5)


def served_megabytes(path):
    """The peak resident memory of a server, on Linux."""
    import openai

    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [sys.executable, "-m", "hybridize", "serve", f"text={path}", "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="unused")
            while server.poll() is None:
                try:
                    client.models.list()
                    break
                except openai.APIConnectionError:
                    time.sleep(0.2)
            for seed in range(3):
                client.chat.completions.create(
                    model="text", messages=MESSAGES, max_tokens=128, seed=seed
                )
            status = Path(f"/proc/{server.pid}/status").read_text()
            return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6
        finally:
            server.terminate()


if __name__ == "__main__":
    for which in ("first", "second"):  # the first may have to compile
        print(f"{which} server: {served_megabytes(sys.argv[1]):.0f} MB")
