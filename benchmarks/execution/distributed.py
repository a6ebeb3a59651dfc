"""Communication between the processes of one run: a single process, or those that `torchrun` started."""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

lazy import psutil
lazy import torch.distributed

from datasets_build.utils.errors import ConceptBenchError

_COLLECTIVE_TIMEOUT = timedelta(hours=24)  # how long a process waits for the slowest one
_SHELL_NAMES = ("sh", "bash", "dash", "zsh", "uv")
_TORCHRUN_VARIABLES = ("TORCHELASTIC_RUN_ID", "TORCHELASTIC_ERROR_FILE")


class RemoteProcessError(ConceptBenchError):
    """Another process raised, and has already sent its error to all processes."""


@dataclass(frozen=True)
class DistributedContext:
    """This process's rank in its process group. The default is a single process."""

    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    group: weakref.ref[Any] | None = None  # weak, so that the group and its threads end with `init_distributed`

    def all_gather[T](self, value: T) -> list[T]:
        """Return every process's `value`, by rank. Raise `RemoteProcessError` if another process raised instead."""
        messages = self._exchange((None, value))
        for rank, (error_message, _) in enumerate(messages):
            if error_message:
                raise RemoteProcessError(f"process {rank}: {error_message}")
        return [remote_value for _, remote_value in messages]

    def wait_for_all(self) -> None:
        """Block until every process gets here (a barrier). Raise `RemoteProcessError` if one raised instead."""
        self.all_gather(None)

    @contextmanager
    def propagate_errors(self) -> Iterator[None]:
        """Raise on all ranks if the block raises on any rank. These blocks must not be nested."""
        try:
            yield
        except RemoteProcessError:
            raise
        except Exception as error:
            self._exchange((str(error) or repr(error), None))  # the others receive it in their next `all_gather`
            raise
        self.wait_for_all()

    @contextmanager
    def main_process_first(self) -> Iterator[None]:
        """Run the block on rank 0 before the other ranks, so that only one process builds or downloads."""
        if self.rank > 0:
            self.wait_for_all()
        yield
        if self.rank == 0:
            self.wait_for_all()

    def _exchange(self, message: Any) -> list[Any]:
        """Send `message` to all processes, and return the message of each."""
        messages = [message] * self.world_size
        if self.group:
            torch.distributed.all_gather_object(messages, message, group=self.group())
        return messages


@contextmanager
def init_distributed() -> Iterator[DistributedContext]:
    """Join `torchrun`'s process group, if any, for the block. Only host arrays are sent, so Gloo suits any device."""
    if not _is_torchrun_worker():
        yield DistributedContext()
        return
    torch.distributed.init_process_group("gloo", timeout=_COLLECTIVE_TIMEOUT)
    # Gloo's threads stop only when their group is freed, and one that is still busy as Python exits aborts the process.
    # The default group may never be freed: some of torch's modules keep it, as a default argument, once imported.
    group = weakref.ref(torch.distributed.new_group(timeout=_COLLECTIVE_TIMEOUT))
    try:
        local_rank = int(os.environ["LOCAL_RANK"])
        _set_current_gpu(local_rank)
        yield DistributedContext(torch.distributed.get_rank(), torch.distributed.get_world_size(), local_rank, group)
    finally:
        torch.distributed.destroy_process_group()


def _set_current_gpu(local_rank: int) -> None:
    """Make GPU `local_rank` the current one, if it exists, so that an adapter's `.cuda()` does not select GPU 0."""
    for backend in (torch.cuda, torch.xpu):
        if backend.is_available() and local_rank < backend.device_count():
            backend.set_device(local_rank)


def _is_torchrun_worker() -> bool:
    """Return whether `torchrun` started this process. A training job's subprocess only inherits its variables."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "TORCHELASTIC_RUN_ID" not in os.environ:
        return False
    # Torchrun sets the variables in its workers, so a parent that has equal values is itself a worker.
    with suppress(psutil.Error):
        for parent in psutil.Process().parents():
            if parent.name() not in _SHELL_NAMES and not parent.name().endswith(".sh"):
                return any(parent.environ().get(name) != os.environ.get(name) for name in _TORCHRUN_VARIABLES)
    return False
