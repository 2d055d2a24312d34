"""XLA's coordination service, through which the processes of a job find each other and learn of a death.

XLA ends any process that loses the service. So that the death of process 0 can be an exception in the others, the
service runs in a process of its own, which is this file run as a script. It counts as the job's last member.
"""

import os
import sys
import threading
import time
from typing import Any

from jaxlib import _jax

ROLL_CALL_SECONDS = 0.2


def connect(address: str, member: int, start_timeout: int, timeout: int) -> Any:
    """Returns once every member has connected."""
    client = _jax.get_distributed_runtime_client(
        address,
        member,
        init_timeout=start_timeout,
        heartbeat_timeout=timeout,
        shutdown_timeout=timeout,
        shutdown_on_destruction=False,
    )
    client.connect()
    return client


def roll_call(client: Any, count: int) -> set[int]:
    """Which of the job's `count` processes are alive. It returns when all that are have called it."""
    time.sleep(ROLL_CALL_SECONDS)
    return set(client.get_live_nodes(list(range(count + 1)))) - {count}


def gloo(client: Any, host: str | None) -> Any:
    return _jax.make_gloo_tcp_collectives(client, hostname=host)


def _serve(listen: str, address: str, count: int, start_timeout: int, timeout: int) -> None:
    has_begun, parent = threading.Event(), os.getppid()

    def end_with_parent() -> None:
        while not has_begun.wait(ROLL_CALL_SECONDS):
            if os.getppid() != parent:
                os._exit(1)

    threading.Thread(target=end_with_parent).start()
    # If members were not "recoverable", the death of one would end them all.
    _service = _jax.get_distributed_runtime_service(listen, count + 1, timeout, start_timeout, timeout, True)
    try:
        client = connect(address, count, start_timeout, timeout)
        has_begun.set()
        while roll_call(client, count):
            pass
    finally:
        os._exit(0)  # an orderly shutdown would wait for the members that have died


if __name__ == "__main__":
    _serve(*sys.argv[1:3], *map(int, sys.argv[3:]))  # type: ignore[arg-type, call-arg]
