from collections.abc import Sequence


def get_balanced_shard(lengths: Sequence[int], rank: int, world_size: int) -> list[int]:
    """
    Return the indices of the videos of process `rank`, in increasing order. Videos are assigned
    in order of decreasing `lengths`, each to the least loaded of `world_size` processes.
    """
    loads, shard = [0] * world_size, []
    for index in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        least_loaded = loads.index(min(loads))
        loads[least_loaded] += lengths[index]
        if least_loaded == rank:
            shard.append(index)
    return sorted(shard)
