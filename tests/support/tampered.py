"""Runs a `belfry` command whose clock, or whose code, a test can spoil while it runs.

    site.worker(prefix=tampered(file))

The file holds JSON, and is read again whenever it changes:

- `clock_s`: how far the system's clock is ahead. The monotonic clock is left alone.
- `failing`: a text. Rendering raises if a variable holds it.
- `slow`: a text. Rendering takes 50 ms if a variable holds it.
- `constants`: new values, by their dotted names. These are read only at the start.
"""

import json
import runpy
import sys
import threading
import time
from importlib import import_module
from pathlib import Path


def tampered(file, **faults):
    """The prefix for a worker's command. Call it again to change the faults."""
    (draft := file.with_suffix(".draft")).write_text(json.dumps(faults))
    draft.replace(file)
    return sys.executable, "-P", __file__, str(file)


def _run(file, script):
    from agents.templates import CompiledTemplate

    faults = json.loads(file.read_text())
    real_ns, real_render = time.time_ns, CompiledTemplate.render

    for name, value in faults.get("constants", {}).items():
        module, _, constant = name.rpartition(".")
        setattr(import_module(module), constant, value)

    def follow():
        nonlocal faults
        while not time.sleep(0.05):
            faults = json.loads(file.read_text())

    def render(template, channel, variables, *more):
        if faults.get("failing", "\0") in str(variables):
            raise ZeroDivisionError
        if faults.get("slow", "\0") in str(variables):
            time.sleep(0.05)
        return real_render(template, channel, variables, *more)

    time.time_ns = lambda: real_ns() + faults.get("clock_s", 0) * 10**9
    time.time = lambda: time.time_ns() / 1e9
    CompiledTemplate.render = render
    threading.Thread(target=follow, daemon=True).start()
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    del sys.argv[0]
    _run(Path(sys.argv.pop(0)), sys.argv[0])
