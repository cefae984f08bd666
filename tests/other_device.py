"""
A mock GPU. Its tensors compute on the CPU and raise an error when mixed with host tensors. It
counts operations, and records those that would cause a host-device synchronization.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
aten = torch.ops.aten
# As on CUDA, these take indices or a source on the host.
MIXED_DEVICE_OPERATIONS = {
    aten.index,
    aten.index_put,
    aten.index_put_,
    aten._index_put_impl_,
    aten.copy_,
}
SYNCHRONIZING_TAGS = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


class DeviceTensor(torch.Tensor):
    @staticmethod
    def __new__(cls, values):
        wrapper = cls._make_wrapper_subclass(
            cls, values.shape, values.stride(), dtype=values.dtype, device=DEVICE
        )
        wrapper.content = values
        return wrapper

    def new_tensor(self, data, **options):
        return DeviceTensor(self.content.new_tensor(data, **options))  # torch would drop the values

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise AssertionError("used outside OtherDevice")


class OtherDevice(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.synchronizations = []
        self.operation_count = 0  # without asynchronous host-to-device copies

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is aten._conj.default:  # a flag on the tensor, which DeviceTensor would lose
            func = aten._conj_physical.default
        if torch.is_inference_mode_enabled() and func._can_decompose():  # else autograd does
            with self:
                return func.decompose(*args, **kwargs)
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        device_tensors = [x for x in tensors if isinstance(x, DeviceTensor)]
        if device_tensors and func.overloadpacket not in MIXED_DEVICE_OPERATIONS:
            assert all(isinstance(x, DeviceTensor) or x.ndim == 0 for x in tensors), (
                f"{func} mixes devices"
            )
        is_on_device = kwargs["device"] == DEVICE if kwargs.get("device") else bool(device_tensors)
        indices = args[1] if len(args) > 1 and isinstance(args[1], list | tuple) else []
        masks = [x for x in indices if isinstance(x, DeviceTensor) and x.dtype == torch.bool]
        is_data_dependent = (
            masks
            if func.overloadpacket in MIXED_DEVICE_OPERATIONS
            else SYNCHRONIZING_TAGS & set(func.tags)
        )
        # A host-to-device copy also synchronizes, unless it is non-blocking.
        is_upload = is_on_device and not all(isinstance(x, DeviceTensor) for x in tensors)
        self.operation_count += not (is_upload and kwargs.get("non_blocking"))
        if (device_tensors and (is_data_dependent or not is_on_device)) or (
            is_upload and not kwargs.get("non_blocking")
        ):
            self.synchronizations.append(func)

        inner, options = tree_map_only(DeviceTensor, lambda x: x.content, (args, kwargs))
        result = func(*inner, **options | ({"device": "cpu"} if "device" in options else {}))
        if func._schema.is_mutable:
            return args[0]
        return tree_map_only(torch.Tensor, DeviceTensor, result) if is_on_device else result
