"""The part of CUDA's driver API that the GPU ceilings need. The driver comes with the GPU; no toolkit is needed."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from typing import Any

from hpcaudit.errors import HpcauditError

# From cuda.h.
_STUB_LIBRARY, _NO_DEVICE = 34, 100
_MULTIPROCESSOR_COUNT, _L2_CACHE_SIZE = 16, 38

# The symbols that the drivers of both CUDA 12 and 13 have. Those without `_v2` would take 32-bit sizes.
_PARAMETERS: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuGetErrorName": (c_int, POINTER(c_char_p)),
    "cuDeviceGetCount": (POINTER(c_int),),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetName": (c_char_p, c_int, c_int),
    "cuDeviceTotalMem_v2": (POINTER(c_size_t), c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(c_void_p), c_int),
    "cuDevicePrimaryCtxRelease_v2": (c_int,),
    "cuCtxSetCurrent": (c_void_p,),
    "cuMemAlloc_v2": (POINTER(c_uint64), c_size_t),
    "cuMemFree_v2": (c_uint64,),
    "cuMemAllocHost_v2": (POINTER(c_void_p), c_size_t),
    "cuMemFreeHost": (c_void_p,),
    "cuMemsetD8_v2": (c_uint64, c_ubyte, c_size_t),
    "cuMemcpyHtoDAsync_v2": (c_uint64, c_void_p, c_size_t, c_void_p),
    "cuMemcpyDtoHAsync_v2": (c_void_p, c_uint64, c_size_t, c_void_p),
    "cuModuleLoadData": (POINTER(c_void_p), c_char_p),
    "cuModuleUnload": (c_void_p,),
    "cuModuleGetFunction": (POINTER(c_void_p), c_void_p, c_char_p),
    "cuLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), POINTER(c_void_p)),
    "cuEventCreate": (POINTER(c_void_p), c_uint),
    "cuEventDestroy_v2": (c_void_p,),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuEventSynchronize": (c_void_p,),
    "cuEventElapsedTime": (POINTER(c_float), c_void_p, c_void_p),
}


class DriverError(HpcauditError):
    pass


class CudaDriver:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    def try_call(self, name: str, *arguments: object) -> int:
        try:
            function = getattr(self._library, name)
        except AttributeError:
            raise DriverError(f"the driver lacks {name}") from None
        function.argtypes = _PARAMETERS[name]
        return int(function(*arguments))

    def call(self, name: str, *arguments: object) -> None:
        if result := self.try_call(name, *arguments):
            text = c_char_p()
            self.try_call("cuGetErrorName", result, byref(text))
            raise DriverError(f"{name} returned {text.value.decode() if text.value else f'error {result}'}")

    def query_value(self, name: str, *arguments: object) -> Any:
        """Calls `name` and returns the value of its first parameter, an output pointer."""
        result = _PARAMETERS[name][0]._type_()
        self.call(name, byref(result), *arguments)
        return result.value


def start_driver() -> CudaDriver | None:
    """None where there is no GPU, as on a login node that has only the driver or the toolkit's stub of it."""
    try:
        driver = CudaDriver(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return None
    if driver.try_call("cuInit", 0) in (_STUB_LIBRARY, _NO_DEVICE):
        return None
    driver.call("cuInit", 0)
    return driver


class CudaDevice:
    """All work goes to the default stream, so it runs in submission order."""

    def __init__(self, driver: CudaDriver, handle: int, cleanup: ExitStack) -> None:
        self.driver, self._cleanup = driver, cleanup
        name = ctypes.create_string_buffer(256)
        driver.call("cuDeviceGetName", name, len(name), handle)
        self.name = name.value.decode(errors="replace")
        self.memory_bytes: int = driver.query_value("cuDeviceTotalMem_v2", handle)
        self.multiprocessors: int = driver.query_value("cuDeviceGetAttribute", _MULTIPROCESSOR_COUNT, handle)
        self.cache_bytes: int = driver.query_value("cuDeviceGetAttribute", _L2_CACHE_SIZE, handle)
        self._events = [self._create_resource("cuEventCreate", "cuEventDestroy_v2", 0) for _ in range(2)]

    def _create_resource(self, create_function: str, destroy_function: str, argument: object) -> int:
        resource: int = self.driver.query_value(create_function, argument)
        self._cleanup.callback(self.driver.try_call, destroy_function, resource)
        return resource

    def allocate(self, size_bytes: int) -> int:
        address = self._create_resource("cuMemAlloc_v2", "cuMemFree_v2", size_bytes)
        self.driver.call("cuMemsetD8_v2", address, 0x3F, size_bytes)
        return address

    def allocate_pinned(self, size_bytes: int) -> int:
        return self._create_resource("cuMemAllocHost_v2", "cuMemFreeHost", size_bytes)

    def compile_kernel(
        self, ptx: str, name: str, blocks: int, block_threads: int, *arguments: int
    ) -> Callable[[], None]:
        """JIT-compiles a kernel with 64-bit parameters, and returns a function that launches it."""
        module = self._create_resource("cuModuleLoadData", "cuModuleUnload", ptx.encode())
        function = self.driver.query_value("cuModuleGetFunction", module, name.encode())
        values = [c_uint64(argument) for argument in arguments]

        def launch() -> None:
            addresses = (c_void_p * len(values))(*map(ctypes.addressof, values))
            self.driver.call("cuLaunchKernel", function, blocks, 1, 1, block_threads, 1, 1, 0, None, addresses, None)

        return launch

    def measure_time_s(self, enqueue: Callable[[], None], repeats: int) -> float:
        """Times `repeats` operations with CUDA events. An untimed one precedes them to hide the launch latency."""
        start, end = self._events
        enqueue()
        self.driver.call("cuEventRecord", start, None)
        for _ in range(repeats):
            enqueue()
        self.driver.call("cuEventRecord", end, None)
        self.driver.call("cuEventSynchronize", end)
        return float(self.driver.query_value("cuEventElapsedTime", start, end)) / 1e3


@contextmanager
def open_device(driver: CudaDriver, device_index: int) -> Iterator[CudaDevice]:
    handle = driver.query_value("cuDeviceGet", device_index)
    with ExitStack() as cleanup:
        context = driver.query_value("cuDevicePrimaryCtxRetain", handle)
        cleanup.callback(driver.try_call, "cuDevicePrimaryCtxRelease_v2", handle)
        driver.call("cuCtxSetCurrent", context)
        yield CudaDevice(driver, handle, cleanup)
