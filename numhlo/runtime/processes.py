"""This process as one of a job's: how it joins, and how it keeps from waiting for another that has gone."""

from __future__ import annotations

import atexit
import contextlib
import ipaddress
import queue
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any

from numhlo.errors import NumhloError
from numhlo.runtime.devices import Device, open_gpus

_PAUSE = 0.05  # seconds between two looks at what is awaited


class ProcessError(NumhloError):
    """Another process of the job has died or cannot be reached. The job cannot go on."""


class Member:
    def __init__(self, host: str, port: int, count: int, index: int, start_timeout: int, timeout: int) -> None:
        from numhlo.runtime.jaxlib_adapter import coordination

        self.count, self.index, self.timeout = count, index, timeout
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        if index == 0:
            listen = address if _is_local(host) else f"[::]:{port}"
            _require_free(host if _is_local(host) else "", port)
            arguments = map(str, (listen, address, count, start_timeout, timeout))
            quiet: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            # In a session of its own, Ctrl-C does not reach it. It ends when all the job's processes have.
            command = [sys.executable, "-P", coordination.__file__, *arguments]
            self._service = subprocess.Popen(command, start_new_session=True, **quiet)
        own_address = _reach(host, port, start_timeout)
        self._host = own_address if _is_local(host) or not _is_local(own_address) else None
        self.client = coordination.connect(address, index, start_timeout, timeout)
        self._gone: dict[int, float] = {}  # by process: since when
        self._failure = ""
        self._is_leaving = False
        self._work: queue.SimpleQueue[tuple[Callable[[], Any], futures.Future[Any]]] = queue.SimpleQueue()
        self._watcher = threading.Thread(target=self._watch, name="numhlo roll call", daemon=True)
        self._watcher.start()
        threading.Thread(target=self._serve, name="numhlo collectives", daemon=True).start()
        atexit.register(self._leave)

    def open_devices(self, cpu_count: int, gpus: Sequence[int] | None) -> dict[str, list[Device]]:
        """The devices of all the processes, by platform."""
        from numhlo.runtime.jaxlib_adapter import coordination, make_cpu_client

        place = {"node_id": self.index, "num_nodes": self.count}
        collectives = coordination.gloo(self.client, self._host)
        client = make_cpu_client(cpu_count, distributed_client=self.client, collectives=collectives, **place)
        cpus = [Device("cpu", each, name=f"cpu:{each.id}@{each.process_index}") for each in client.devices()]
        found = open_gpus(self.client, **place, **({} if gpus is None else {"visible_devices": list(gpus)}))
        return {"cpu": cpus, "gpu": found}

    def _watch(self) -> None:
        from numhlo.runtime.jaxlib_adapter import XlaError, coordination

        with contextlib.suppress(XlaError):  # XLA itself reports the loss of the service
            while not self._is_leaving:
                missing = set(range(self.count)) - coordination.roll_call(self.client, self.count) - set(self._gone)
                for index in sorted(missing):
                    if not self.client.key_value_dir_get(f"numhlo/left/{index}"):
                        self._failure = self._failure or f"Process {index} of {self.count} has died or does not answer."
                    self._gone[index] = time.monotonic()

    def _serve(self) -> None:
        while True:
            work, outcome = self._work.get()
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)
            del work, outcome  # they hold buffers

    def watched(self, work: Callable[[], Any]) -> Any:
        """What `work` returns. It runs on another thread, since XLA's wait for a process cannot be interrupted."""
        from numhlo.runtime.jaxlib_adapter import XlaError

        started, outcome = time.monotonic(), futures.Future[Any]()
        self._require_everyone(started)
        self._work.put((work, outcome))
        while not futures.wait([outcome], _PAUSE).done:
            self._require_everyone(started)
        error = outcome.exception()
        if isinstance(error, XlaError) and any(word in str(error).lower() for word in ("gloo", "nccl")):
            deadline = time.monotonic() + self.timeout + 2
            while not self._gone and time.monotonic() < deadline:  # the roll call will say who it was
                time.sleep(_PAUSE)
            self._failure = self._failure or self._has_left() or f"The processes lost touch ({str(error)[:300]})."
            raise ProcessError(self._failure) from error
        return outcome.result()

    def _has_left(self) -> str:
        return (
            f"Process {min(self._gone)} of {self.count} has ended, and this one still needs it." if self._gone else ""
        )

    def _require_everyone(self, started: float) -> None:
        """A process that ended in good order may only be ahead of this one, which gets some time to finish."""
        if self._gone and time.monotonic() - max(started, *self._gone.values()) > self.timeout:
            self._failure = self._failure or self._has_left()
        if self._failure:
            raise ProcessError(self._failure)

    def _leave(self) -> None:
        from numhlo.runtime.jaxlib_adapter import XlaError

        self._is_leaving = True
        with contextlib.suppress(XlaError):
            self.client.key_value_set(f"numhlo/left/{self.index}/at", str(time.time()))
            self._watcher.join(self.timeout + 1)
            self.client.shutdown()


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _require_free(host: str, port: int) -> None:
    """gRPC would share a port with an earlier job's service, and each would get some of the processes."""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise ProcessError(f"The coordinator cannot listen on port {port}: {error.strerror}.") from None


def _reach(host: str, port: int, seconds: int) -> str:
    """Wait for the coordinator to listen. Returns the address of this machine from which it is reached."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            with socket.create_connection((host, port), max(deadline - time.monotonic(), _PAUSE)) as connection:
                return connection.getsockname()[0]
        except OSError as error:
            if time.monotonic() > deadline:
                raise ProcessError(f"No coordinator answered at {host}:{port} within {seconds} s ({error}).") from None
            time.sleep(_PAUSE)
