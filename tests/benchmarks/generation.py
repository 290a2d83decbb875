"""Text generation with SmolLM2, by docs/examples/generate.py, beside ONNX Runtime and llama.cpp.

    python tests/benchmarks/generation.py FOLDER [--bits 32 4] [--onnx MODEL.onnx ...] [--peer-python PYTHON]
        [--llama FOLDER_OF_BINARIES --gguf MODEL.gguf ...] [--threads N] [--windows 8]

FOLDER has the model's config.json, tokenizer.json and model.safetensors. ONNX Runtime's builder makes its files:

    python -m onnxruntime_genai.models.builder -i FOLDER -o OUT -e cpu -p fp32|int4 --extra_options prune_lm_head=true

Each row is a fresh process on Linux, and graphc's has a warm disk cache. A speed is the best of the rounds, and the
median of the passes over all rows, since the bandwidth of a shared machine drifts. Decoding
starts from an empty cache, and its share of bandwidth counts the weights once a token, against a sum over 512 MB.
Perplexity is that of the second halves of 512-token windows of pydoc's topics, as llama.cpp's own tool has it.
"""

import argparse
import gc
import json
import os
import re
import runpy
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

WINDOW = 512
TOPICS = ["execmodel", "objects", "exceptions", "debugger", "import", "specialnames"]
TEXT = " ".join(word for topic in TOPICS for word in topics[topic].split())


def open_graphc(bits, options):
    """A function from a text, whose tokens before `start` are cached, to the next logits; and the weights' bytes."""
    import graphc

    example = runpy.run_path(Path(__file__).parents[2] / "docs/examples/generate.py")
    program = example["build"](example["load"](options.folder, int(bits), max(WINDOW, options.tokens)), int(bits))
    executor, weights = graphc.static.Executor(), [x for x in program.list_vars() if x.name not in program.updates]

    def step(text, start):
        return executor.run(program, {"tokens": text[start:], "past": text[:start]}, ["logits"])[0][0]

    return step, sum(x.size * x.element_size() for x in weights)


def open_onnx_runtime(path, options):
    """As its own generation loop does, it binds each past and present to one buffer, so no cache is copied."""
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    binding, caches = session.io_binding(), []
    config = json.loads((options.folder / "config.json").read_text())
    width = config["hidden_size"] // config["num_attention_heads"]
    for name in [info.name for info in session.get_inputs() if info.name.startswith("past_key_values")]:
        shape = (1, config["num_key_value_heads"], max(WINDOW, options.tokens), width)
        caches.append(onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(shape, np.float32)))
        binding.bind_ortvalue_input(name, caches[-1])
        binding.bind_ortvalue_output(name.replace("past_key_values", "present"), caches[-1])
    logits = np.empty((1, 1, config["vocab_size"]), np.float32)
    binding.bind_ortvalue_output("logits", onnxruntime.OrtValue.ortvalue_from_numpy(logits))

    def step(text, start, caches=caches):
        binding.bind_cpu_input("input_ids", text[None, start:])
        binding.bind_cpu_input("attention_mask", np.ones((1, len(text)), np.int64))
        session.run_with_iobinding(binding)
        return logits[0, 0]

    return step, sum(file.stat().st_size for file in Path(path).parent.glob(f"{Path(path).name}*"))


def peak_memory():
    """In MB, since the last call."""
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
    Path("/proc/self/clear_refs").write_text("5")
    return peak


def perplexity(step, ids, windows):
    losses = []
    for window in ids[: windows * WINDOW].reshape(windows, WINDOW):
        for end in range(WINDOW // 2 + 1, WINDOW):
            logits = step(window[:end], 0 if end == WINDOW // 2 + 1 else end - 1).astype(np.float64)
            losses.append(np.log(np.exp(logits - logits.max()).sum()) + logits.max() - logits[window[end]])
    return float(np.exp(np.mean(losses))) if losses else None


def measure(model, options):
    ids = np.int64(json.load(sys.stdin))
    step, size = (open_graphc if model.isdigit() else open_onnx_runtime)(model, options)
    gc.collect()
    step(ids[:1], 0)
    loading, text = peak_memory(), np.resize(ids, options.tokens + 1)

    def decode():
        for start in range(options.tokens):
            text[start + 1] = step(text[: start + 1], start).argmax()

    prompt = min(timeit.repeat(lambda: step(ids[:WINDOW], 0), number=1, repeat=options.rounds))
    speeds = options.tokens / min(timeit.repeat(decode, number=1, repeat=options.rounds)), WINDOW / prompt
    return [*speeds, size, loading, peak_memory(), perplexity(step, ids, options.windows)]


def measure_llama(path, options):
    common = ["-m", path, "-t", str(options.threads)]
    command = [options.llama / "llama-bench", *common, "-p", str(WINDOW), "-n", str(options.tokens), "-o", "json"]
    with subprocess.Popen([*command, "-r", str(options.rounds)], stdout=subprocess.PIPE) as process:
        prompt, decoding = json.load(process.stdout)
        peak, found = os.wait4(process.pid, 0)[2].ru_maxrss * 1024 / 1e6, None
    if options.windows:
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
            print(TEXT, file=file, flush=True)
            command = [options.llama / "llama-perplexity", *common, "-f", file.name, "-c", str(WINDOW)]
            log = subprocess.check_output([*command, "--chunks", str(options.windows)], stderr=subprocess.STDOUT)
        found = float(re.search(rb"Final estimate: PPL = ([\d.]+)", log)[1])
    return [max(decoding["samples_ts"]), max(prompt["samples_ts"]), prompt["model_size"], peak, peak, found]


def bandwidth():
    import graphc

    total, x = graphc.jit.to_static(lambda x: x.sum(1)), graphc.to_tensor(np.ones((1 << 13, 1 << 14), np.float32))
    return 4 * x.size / min(timeit.repeat(lambda: total(x), number=1, repeat=10))


def cell(model, ids=None, python=sys.executable, more=()):
    command = [python, __file__, *sys.argv[1:], "--cell", str(model), *more]
    return json.loads(subprocess.check_output(command, input=json.dumps(ids), text=True).splitlines()[-1])


def rows(options):
    from tokenizers import Tokenizer

    ids = Tokenizer.from_file(str(options.folder / "tokenizer.json")).compile().encode(TEXT).ids
    if len(ids) < options.windows * WINDOW:
        sys.exit(f"the text has only {len(ids) // WINDOW} windows")
    for bits in options.bits:
        cell(bits, ids, more=["--rounds", "1", "--windows", "0"])  # It fills the disk cache.
        yield f"graphc, {bits} bits", cell(bits, ids)
    for path in options.onnx:
        yield f"ONNX Runtime, {Path(path).parent.name}", cell(path, ids, options.peer_python)
    for path in options.gguf:
        yield f"llama.cpp, {Path(path).stem}", measure_llama(path, options)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--bits", nargs="*", type=int, choices=[4, 8, 16, 32], default=[32, 4])
    parser.add_argument("--onnx", nargs="*", default=[])
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has ONNX Runtime")
    parser.add_argument("--llama", type=Path, default=Path(), help="where llama-bench is, if not on the PATH")
    parser.add_argument("--gguf", nargs="*", default=[])
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--tokens", type=int, default=128, help="how many are decoded")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--passes", type=int, default=1)
    parser.add_argument("--windows", type=int, default=0, help="of text, for the perplexity")
    parser.add_argument("--cell", help="measure one row, in this process")
    options = parser.parse_args()
    os.environ["GRAPHC_NUM_THREADS"] = str(options.threads)
    if options.cell:
        return print(json.dumps(bandwidth() if options.cell == "bandwidth" else measure(options.cell, options)))
    passes = [(cell("bandwidth"), dict(rows(options))) for _ in range(options.passes)]
    limit = np.median([limit for limit, _ in passes])
    print(f"Threads: {options.threads}. Memory reads at {limit / 1e9:.1f} GB/s.\n")
    heads = "Decoding, tokens/s | Prompt, tokens/s | Weights, MB | Share of bandwidth | Peak MB: loading | Serving"
    print(f"| Engine | {heads} | Perplexity |\n{'| --- ' * 8}|")
    for name, (*_, found) in passes[0][1].items():
        decoding, prompt, size, loading, serving = np.median([table[name][:-1] for _, table in passes], axis=0)
        figures = f"{decoding:.1f} | {prompt:.0f} | {size / 1e6:.0f} | {decoding * size / limit:.0%}"
        print(f"| {name} | {figures} | {loading:.0f} | {serving:.0f} | {f'{found:.2f}' if found else ''} |", flush=True)


if __name__ == "__main__":
    main()
