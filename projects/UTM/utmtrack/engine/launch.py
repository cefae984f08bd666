import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from detectron2.engine.defaults import create_ddp_model
from detectron2.utils import comm
from torch import nn

# Timeout of collective operations. It is long because another process may have a far longer video
# to track. A process that fails terminates the others without it.
TIMEOUT = timedelta(days=7)


@contextmanager
def torchrun_group(backend: str) -> Iterator[None]:
    """Initialize the process group with `backend`, if `torchrun` started this process."""
    if not dist.is_torchelastic_launched():
        yield
        return
    dist.init_process_group(backend, timeout=TIMEOUT)
    comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups(int(os.environ["LOCAL_WORLD_SIZE"]))
    if torch.cuda.is_available():
        torch.cuda.set_device(comm.get_local_rank() % torch.cuda.device_count())
    try:
        yield
        comm.synchronize()  # torchrun stops all processes when one exits with an error
    finally:
        dist.destroy_process_group()


def distribute_model(model: nn.Module, **kwargs: Any) -> nn.Module:
    """`create_ddp_model`, for a model that may be on a CPU and may not use all its parameters."""
    if not next(model.parameters()).is_cuda:
        kwargs["device_ids"] = None
    return create_ddp_model(model, find_unused_parameters=True, **kwargs)
