import subprocess
import sys
from types import SimpleNamespace

import pytest

from faultlens.core.base import piped_input

# Runs a module up to its first import of a library that would hang, with every read of standard input announced.
WATCHED = """
import os, runpy, sys, threading, time, types
def announce(*_):
    print("read", flush=True)
    threading.Event().wait()
def stop_at_library(event, details):
    if event == "import" and details[0] in ("numpy", "streamlit"):
        time.sleep(0.3)
        print("threads:", len(sys._current_frames()) > 1, flush=True)
        os._exit(0)
os.read = announce
raw = types.SimpleNamespace(read=announce)
sys.stdin = types.SimpleNamespace(read=announce, fileno=int, buffer=types.SimpleNamespace(read=announce, raw=raw))
sys.addaudithook(stop_at_library)
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


@pytest.mark.parametrize(("module", "argument"), [("service.worker", "."), ("cli.attached", "[{}, null]")])
def test_no_thread_is_in_a_read_of_an_empty_pipe_while_libraries_load(module, argument, tmp_path):
    command = [sys.executable, "-c", WATCHED, f"faultlens.core.{module}", argument]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=tmp_path) as process:
        assert process.stdout.read() == "threads: True\n"


@pytest.mark.parametrize("ending", [(12, 0), BrokenPipeError()])
def test_on_windows_it_looks_until_there_are_bytes_or_the_pipe_is_closed(monkeypatch, ending):
    answers = [(0, 0), (0, 0), ending]

    def peek(handle):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    monkeypatch.setattr(piped_input, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setitem(sys.modules, "_winapi", SimpleNamespace(PeekNamedPipe=peek))
    monkeypatch.setitem(sys.modules, "msvcrt", SimpleNamespace(get_osfhandle=int))
    piped_input.wait_for_input()
    assert answers == []
