#!/usr/bin/env python3
"""Chats with a Llama-family model through the engine beside this file. Needs transformers and jinja2."""

import argparse
import subprocess
import sys
from pathlib import Path

from huggingface_hub import snapshot_download
from transformers import AutoTokenizer


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, or a name on the hub: HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument(
        "options", nargs="*", help="for the engine: int4=1 temperature=0.7 steps=256 context=4096"
    )
    parser.add_argument("--engine", default=Path(__file__).resolve().parents[2] / "build/bin/llama")
    args = parser.parse_args()
    folder = args.model
    if not Path(folder).is_dir():
        folder = snapshot_download(args.model, allow_patterns=["*.json", "*.jinja", "model*.safetensors"])
    tokenizer = AutoTokenizer.from_pretrained(folder)
    history = []
    command = [args.engine, folder, *args.options]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as engine:
        assert engine.stdin and engine.stdout
        print("> ", end="", flush=True)
        for line in sys.stdin:
            if engine.poll() is not None:
                break
            history.append({"role": "user", "content": line.strip()})
            prompt = tokenizer.apply_chat_template(history, add_generation_prompt=True, return_dict=False)
            print(*prompt, file=engine.stdin, flush=True)
            tokens, shown = [], ""
            while token := engine.stdout.readline().strip():
                tokens.append(int(token))
                # A token may end inside a character.
                text = tokenizer.decode(tokens, skip_special_tokens=True).rstrip("\N{REPLACEMENT CHARACTER}")
                print(text[len(shown) :], end="", flush=True)
                shown = text
            if not tokens:
                break
            history.append({"role": "assistant", "content": shown})
            print("\n> ", end="", flush=True)
    print()
    return engine.returncode


if __name__ == "__main__":
    sys.exit(main())
