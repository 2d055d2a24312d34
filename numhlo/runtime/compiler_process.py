"""Compiles in a process of its own, for a forked child, in which XLA's compiler would hang or abort."""

import atexit
import contextlib
import os
import subprocess
import sys
import threading
from multiprocessing.connection import Connection, Pipe
from typing import Any

from numhlo.runtime import forks, jaxlib_adapter, libraries
from numhlo.runtime.jaxlib_adapter import XlaError, stored

_lock = forks.released_in_child(threading.Lock())
_servers: dict[int, tuple[subprocess.Popen[bytes], Connection]] = {}  # by the id of the process that each serves


def compile_for_cpu(module: Any, options: dict[str, Any], callbacks: int) -> bytes:
    """A serialised executable. `callbacks` says how many the module has."""
    with _lock:
        if os.getpid() not in _servers:
            _servers[os.getpid()] = _start()
        connection = _servers[os.getpid()][1]
        try:
            connection.send((stored.bytecode(module), options, callbacks))
            answer = connection.recv()
        except (EOFError, OSError):
            _stop()
            answer = "the process that compiles for this forked one has ended"
        except BaseException:
            _stop()  # or the next request would get this one's answer
            raise
    if isinstance(answer, str):
        raise XlaError(answer)
    return answer


def _start() -> tuple[subprocess.Popen[bytes], Any]:
    ours, theirs = Pipe()
    with theirs:
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        # In a session of its own, Ctrl-C does not reach it.
        process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True
        )
    return process, ours


@atexit.register
def _stop() -> None:
    if server := _servers.pop(os.getpid(), None):
        process, connection = server
        connection.close()
        process.kill()
        process.wait()


def serve(descriptor: int) -> None:
    """Answer requests until the other end closes."""
    connection, device = Connection(descriptor), jaxlib_adapter.make_cpu_client().local_devices()[0]
    context = jaxlib_adapter.new_mlir_context()
    with contextlib.suppress(EOFError, OSError):
        while True:
            bytecode, options, callbacks = connection.recv()
            libraries.load(libraries.named_in(bytecode))
            module = jaxlib_adapter.mlir.Module.parse(bytecode, context)
            try:
                connection.send(
                    stored.serialize(jaxlib_adapter.compile_module(device, module, options, [id] * callbacks))
                )
            except XlaError as error:
                connection.send(str(error))
