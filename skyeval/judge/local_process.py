"""The child process behind `provider: local`: mistralrs, answering as a chat-completions server would."""

import importlib
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any


def model_folder(model: str) -> str:
    """Download the model if need be; mistralrs could too, but it ignores the system's certificates."""
    if Path(model).is_dir():
        return model
    hub = importlib.import_module("huggingface_hub")
    wanted = ["*.json", "*.jinja", "model*.safetensors"]
    return str(hub.snapshot_download(model, allow_patterns=wanted, ignore_patterns=["*/*"]))


def main(model: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when to stop
    os.nice(5)  # tracing comes first
    parent = os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8")
    os.dup2(2, 1)  # the library prints too
    try:
        mistralrs = importlib.import_module("mistralrs")
        weights = mistralrs.Which.Plain(model_id=model_folder(model))
        runner = mistralrs.Runner(weights, in_situ_quant="Q8_0", max_seqs=1)
    except ImportError:
        print("install it from skyeval's folder with: pip install '.[local]'", file=parent)
        return
    except BaseException as error:  # a panic in Rust is no Exception
        print(f"{model}: {' '.join(str(error).split())}", file=parent)
        return
    print("ready", file=parent)
    for line in sys.stdin.buffer:
        request = mistralrs.ChatCompletionRequest(**_arguments(json.loads(line)))
        try:
            status, body = 200, _completion(runner.send_chat_completion_request(request), model)
        except ValueError as error:
            status, body = 400, {"error": {"message": str(error)}}
        print(status, json.dumps(body), file=parent)


def _arguments(body: dict[str, Any]) -> dict[str, Any]:
    arguments = {
        "model": "default",
        "messages": body["messages"],
        "temperature": body.get("temperature", 0.0),
    }
    arguments["max_tokens"] = body.get("max_tokens") or body["max_completion_tokens"]
    if schema := body.get("response_format", {}).get("json_schema", {}).get("schema"):
        schema["x-guidance"] = {"whitespace_flexible": False}  # or half of the time goes on blank lines
        arguments |= {"grammar_type": "json_schema", "grammar": json.dumps(schema)}
    return arguments


def _completion(response: Any, model: str) -> dict[str, Any]:
    choice, usage = response.choices[0], response.usage
    return {
        "model": model,
        "choices": [{"finish_reason": choice.finish_reason, "message": {"content": choice.message.content}}],
        "usage": {"prompt_tokens": usage.prompt_tokens, "completion_tokens": usage.completion_tokens},
    }


if __name__ == "__main__":
    main(sys.argv[1])
