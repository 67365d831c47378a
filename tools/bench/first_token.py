#!/usr/bin/env python3
"""Bundles the chat example in int4, and times its first token beside llama.cpp's and ONNX Runtime's.

    python tools/bench/first_token.py --llama-completion PATH [--program FILE.scribe]

Each round starts a new process, with the files in the page cache. The bundle is moved, and has an empty environment but
for a compiler that fails. It first answers once under `env -i`, with the checkout and Python hidden by `unshare`.
ONNX Runtime gets tokens, and its time leaves out starting Python and importing it.
It needs the `bench` extras and `gguf`.
"""

from __future__ import annotations

import argparse
import os
import re
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import specialists
import torch

import torchscribe as ts

sys.path.append(str(Path(__file__).parents[2] / "examples"))

QUESTION, ROUNDS, THREADS = "What is the capital of France?", 5, 2
SCRATCH = Path(specialists.SCRATCH.name)
IN_ONNX_RUNTIME = """
import sys, time, numpy, onnxruntime
ids, began = numpy.array([[*map(int, sys.argv[2:])]]), time.perf_counter()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = {threads}
session = onnxruntime.InferenceSession(sys.argv[1], options)
session.run(None, {{"ids": ids}})
first = time.perf_counter()
session.run(None, {{"ids": ids}})
print(first - began, time.perf_counter() - first)
"""


class FirstToken(torch.nn.Module):
    def __init__(self, decoder: torch.nn.Module) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        mask = torch.full((1, 1, ids.size(1), ids.size(1)), -torch.inf).triu(1)  # the library's own does not export
        return self.decoder(input_ids=ids, attention_mask=mask, use_cache=False, logits_to_keep=1).logits.argmax(-1)


def megabytes(*paths: Path) -> float:
    return sum(file.lstat().st_size for path in paths for file in (path, *path.rglob("*")) if not file.is_dir()) / 1e6


def until_output(words: list[Any], **options: Any) -> tuple[float, bytes, bytes]:
    began = time.perf_counter()
    pipe = subprocess.PIPE
    with subprocess.Popen(words, bufsize=0, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, **options) as process:
        first = os.read(process.stdout.fileno(), 1) if process.stdout else b""
        seconds = time.perf_counter() - began
        rest, errors = process.communicate()
    if process.returncode:
        raise SystemExit(errors.decode())
    return seconds, first + rest, errors


def out_of_reach(words: list[str]) -> list[Any]:
    """In a mount namespace of its own, empty folders cover all that the bundle was made from."""
    folders = dict.fromkeys(map(str, (sys.prefix, Path(torch.__file__).parent, Path(__file__).resolve().parents[2])))
    covers = [f"mount -t tmpfs none {shlex.quote(folder)}" for folder in sorted(folders, reverse=True)]
    return ["unshare", "--map-root-user", "--mount", "sh", "-ec", "; ".join([*covers, f"env -i {shlex.join(words)}"])]


def ours(program: Path) -> tuple[float, float, float, float]:
    """Like the others: the size of the model and of the runtime, and the time from the start and in a warm process."""
    subprocess.run([sys.executable, "-m", "torchscribe", "bundle", program, "-o", SCRATCH / "made"], check=True)
    folder = (SCRATCH / "made").rename(SCRATCH / "moved")
    words = ["./torchscribe-run", program.name, "--mmap", f"--threads={THREADS}", f"--text=question={QUESTION}"]
    options = {"cwd": folder, "env": {"TORCHSCRIBE_CC": "/bin/false", "TORCHSCRIBE_CACHE_DIR": SCRATCH / "empty"}}
    print("torchscribe:", until_output(out_of_reach([*words, "--raw"]), cwd=folder)[1].decode())
    rounds = [until_output([*words, "--raw"], **options) for _ in range(ROUNDS)]
    report = until_output([*words, "--input=max_new_tokens=1", "--bench=20"], **options)[1].decode()
    warm = float(re.findall(r"median (\S+) ms", report)[0]) / 1e3
    return megabytes(program), megabytes(folder) - megabytes(program), statistics.median(r[0] for r in rounds), warm


def llama_cpp(command: Path, prompt: str) -> tuple[float, float, float, float]:
    model = Path(specialists.gguf_file("int4", has_tokenizer=True))
    words = [command, "-m", model, "-p", prompt, "-t", str(THREADS), "-c", "512", "-n", "16", "--temp", "0"]
    rounds = [until_output([*words, "-no-cnv", "--no-display-prompt", "--no-warmup"]) for _ in range(ROUNDS)]
    print("llama.cpp:", rounds[0][1].decode().strip(), *re.findall(r"CPU : .*", rounds[0][2].decode())[:1])
    reports = [until_output([*words, "-no-cnv"])[2].decode() for _ in range(ROUNDS)]
    warm = statistics.median(float(re.findall(r"prompt eval time = +(\S+) ms", report)[0]) for report in reports) / 1e3
    libraries = [path for name in ("llama", "ggml") for path in command.parents[1].glob(f"*/lib{name}*.so*")]
    return megabytes(model), megabytes(command, *libraries), statistics.median(r[0] for r in rounds), warm


def onnx_runtime(ids: list[int]) -> tuple[float, float, float, float]:
    import onnx
    import onnxruntime
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    wide, path = SCRATCH / "wide.onnx", SCRATCH / "int4.onnx"
    model = FirstToken(specialists.chat_model()[0])
    torch.onnx.export(model, (torch.tensor([ids]),), wide, dynamo=False, opset_version=20, input_names=["ids"])
    kinds = ("MatMul", "Gather")
    quantizer = MatMulNBitsQuantizer(onnx.load(wide), block_size=32, accuracy_level=4, op_types_to_quantize=kinds)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))
    words = [sys.executable, "-c", IN_ONNX_RUNTIME.format(threads=THREADS), str(path), *map(str, ids)]
    cold, warm = zip(*(map(float, subprocess.check_output(words).split()) for _ in range(ROUNDS)))
    library = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")
    return megabytes(path), megabytes(*library), statistics.median(cold), statistics.median(warm)


def main() -> None:
    import chat

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--llama-completion", type=Path, required=True, metavar="PATH", help="llama.cpp's program")
    parser.add_argument(
        "--program", type=Path, default=SCRATCH / "chat.scribe", help="compiled first if it is not there"
    )
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    if not options.program.exists():
        ts.save(ts.freeze(ts.script(chat.Chat().eval()), "int4"), options.program)
    tokenizer, messages = chat.python_tokenizer(), [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    print(f"{len(tokenizer.encode(prompt))} tokens in the prompt")
    for name, measure in {
        "torchscribe": lambda: ours(options.program),
        "llama.cpp": lambda: llama_cpp(options.llama_completion, prompt),
        "ONNX Runtime": lambda: onnx_runtime(tokenizer.encode(prompt)),
    }.items():
        model, runtime, cold, warm = measure()
        print(f"{name}: model {model:.0f} MB, runtime {runtime:.0f} MB, cold {cold:.3f} s, warm {warm:.3f} s")


if __name__ == "__main__":
    main()
