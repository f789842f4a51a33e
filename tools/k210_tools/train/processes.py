"""The processes that share a run: one alone, or those that torchrun started."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import distributed

from k210_host.base.errors import HostError

Result = TypeVar("Result")

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader touches the run's folder, so machines need not share a disk."""
        return self.rank == 0

    def from_leader(self, job: Callable[[], Result]) -> Result:
        """Run `job` on the leader alone. Everyone gets its result, or its refusal."""
        if self.size == 1:
            return job()
        outcome: list = [None]
        if self.leads:
            try:
                outcome = [job()]
            except HostError as error:
                outcome = [error]
        distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], HostError):
            raise outcome[0]
        return outcome[0]

    def agree_on(self, value: object) -> bool:
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return all(other == value for other in values)

    def half_precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, enabled=self.device.type == "cuda" or quickest_cpu_type().itemsize < 4)

    def mean(self, values: torch.Tensor) -> torch.Tensor:
        if self.size > 1:
            distributed.all_reduce(values)
        return values / self.size


@contextmanager
def joined_team() -> Iterator[Team]:
    keep_freed_memory()
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield Team(device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo")
    try:
        yield Team(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def keep_freed_memory() -> None:
    """glibc returns each large tensor's pages to the system, and faulting them in again nearly doubles a step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)


def quickest_cpu_type() -> torch.dtype:
    """bfloat16 where the processor has instructions for it."""
    features: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()  # Older PyTorch cannot say.
    return torch.bfloat16 if any(features.get(name) for name in ("avx512_bf16", "amx_bf16")) else torch.float32
