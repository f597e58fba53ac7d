"""Runs the driver layer, through NVIDIA's real bindings, on a stand-in for the driver's library.

The stand-in has the C prototypes of `cuda.h`, and enforces the rules that its comments give. It reads a
launch's parameters as the cubin itself lays them out, and has the interpreter do the work.
"""

import ctypes
import re
import subprocess
import sys
import tempfile
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

import numpy as np
import pytest
import triton

import hybridize as hz
from hybridize._cuda import driver, finding
from hybridize._cuda.interpreter import Interpreter
from hybridize._ops.device_array import DeviceArray

LIBRARY = """
void *(*lookup)(const char *);
int cuGetProcAddress_v2(const char *name, void **found, int version, long flags, int *status) {
    *found = lookup(name);
    return 0;
}
"""
INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, INVALID_IMAGE, INVALID_CONTEXT = 1, 2, 100, 200, 201
MAJOR, MINOR, MOST_SHARED, DYNAMIC_SHARED = 75, 76, 97, 8
CONTEXT = 0xC0


class Machine:
    gpus, version, capability, memory = 1, 13000, (8, 0), 1 << 24
    loads_code, computes = True, True
    waits = 0


class Thread(threading.local):
    def __init__(self):
        self.contexts = []


thread, interpreter = Thread(), Interpreter(80)
entries, allocations, compiled, modules = {}, {}, {}, [None]


def entry(*types, needs_context=True):
    def define(function):
        def call(*arguments):
            if needs_context and thread.contexts[-1:] != [CONTEXT]:
                return INVALID_CONTEXT
            try:
                return function(*arguments) or 0
            except Exception:
                traceback.print_exc()
                return INVALID_VALUE

        entries[function.__name__.encode()] = ctypes.CFUNCTYPE(c_int, *types)(call)

    return define


def on_device(address, size):
    assert any(start <= address <= start + whole - size for start, whole in allocations.items())
    return address


@entry(c_uint, needs_context=False)
def cuInit(flags):
    return 0 if Machine.gpus else NO_DEVICE


@entry(POINTER(c_int), needs_context=False)
def cuDeviceGetCount(count):
    count[0] = Machine.gpus


@entry(POINTER(c_int), needs_context=False)
def cuDriverGetVersion(version):
    version[0] = Machine.version


@entry(POINTER(c_int), c_int, needs_context=False)
def cuDeviceGet(device, ordinal):
    device[0] = ordinal


@entry(POINTER(c_int), c_int, c_int, needs_context=False)
def cuDeviceGetAttribute(value, attribute, device):
    major, minor = Machine.capability
    value[0] = {MAJOR: major, MINOR: minor, MOST_SHARED: 99 << 10}[attribute]


@entry(POINTER(c_void_p), c_int, needs_context=False)
def cuDevicePrimaryCtxRetain(context, device):
    context[0] = CONTEXT


@entry(c_void_p, needs_context=False)
def cuCtxPushCurrent(context):
    thread.contexts.append(context)


@entry(POINTER(c_void_p))
def cuCtxPopCurrent(context):
    context[0] = thread.contexts.pop()


@entry(POINTER(c_uint64), c_size_t)
def cuMemAlloc(address, size):
    assert size
    if sum(allocations.values()) + size > Machine.memory:
        return OUT_OF_MEMORY
    address[0] = interpreter._reserve(size)
    allocations[address[0]] = size
    ctypes.memset(address[0], 0xFF, size)


@entry(c_uint64)
def cuMemFree(address):
    del allocations[address]
    interpreter._release(address)


@entry(c_uint64, c_void_p, c_size_t)
def cuMemcpyHtoD(target, source, size):
    Machine.waits += 1
    ctypes.memmove(on_device(target, size), source, size)


@entry(c_void_p, c_uint64, c_size_t)
def cuMemcpyDtoH(target, source, size):
    Machine.waits += 1
    ctypes.memmove(target, on_device(source, size), size)


@entry(c_uint64, c_uint64, c_size_t, c_void_p)
def cuMemcpyDtoDAsync(target, source, size, stream):
    assert stream is None
    ctypes.memmove(on_device(target, size), on_device(source, size), size)


@entry(c_uint64, c_uint, c_size_t, c_void_p)
def cuMemsetD32Async(target, word, count, stream):
    assert stream is None and target % 4 == 0
    (c_uint * count).from_address(on_device(target, 4 * count))[:] = [word] * count


@entry(c_void_p)
def cuStreamSynchronize(stream):
    Machine.waits += 1


class Module:
    def __init__(self, function, cubin):
        self.function, self.shared, self.may_share = function, cubin.shared_bytes, 48 << 10
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(cubin.image)
            file.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, "-elf", file.name]
            self.text = subprocess.check_output(command, text=True)
        found = re.findall(r"Ordinal : (\w+)\s+Offset\s*: \w+\s+Size\s*: (\w+)", self.text)
        self.sizes = [size for _, size in sorted((int(n, 16), int(s, 16)) for n, s in found)]
        self.threads = int(re.search(r"EIATTR_REQNTID.*?Value:\s*(\w+)", self.text, re.S)[1], 16)
        interpreter.prepare([function])


@entry(POINTER(c_void_p), c_void_p)
def cuModuleLoadData(module, image):
    if not Machine.loads_code:
        return INVALID_IMAGE
    for function, cubin in compiled.items():
        start = ctypes.string_at(image, 64)  # the header, which tells the length
        if start == cubin.image[:64] and ctypes.string_at(image, len(cubin.image)) == cubin.image:
            module[0] = len(modules)
            return modules.append(Module(function, cubin))
    return INVALID_IMAGE


@entry(POINTER(c_void_p), c_void_p, c_char_p)
def cuModuleGetFunction(function, module, name):
    assert f".text.{name.decode()}\n" in modules[module].text
    function[0] = module


@entry(c_void_p, c_int, c_int)
def cuFuncSetAttribute(function, attribute, value):
    assert attribute == DYNAMIC_SHARED
    modules[function].may_share = value


@entry(c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), c_void_p)
def cuLaunchKernel(function, x, y, z, threads, rows, layers, shared, stream, parameters, extra):
    module = modules[function]
    assert x > 0 and (y, z, threads, rows, layers) == (1, 1, module.threads, 1, 1)
    assert module.shared == shared <= module.may_share and stream is None and extra is None
    words = (ctypes.string_at(parameters[at], size) for at, size in enumerate(module.sizes))
    *numbers, scratch, profile = (int.from_bytes(w, "little", signed=True) for w in words)
    assert scratch == profile == 0
    arguments = []
    for number, (kind, _) in zip(numbers, module.function.parameters, strict=True):
        if number and kind.startswith("*"):
            end = min(a + size for a, size in allocations.items() if a + size > number)
            number = DeviceArray(None, None, on_device(number, 0), hz.uint8, (end - number,))
        arguments.append(number)
    if Machine.computes:
        interpreter.launch(module.function, x, arguments)


@ctypes.CFUNCTYPE(c_void_p, c_char_p)
def lookup(name):
    return ctypes.cast(entries.get(name), c_void_p).value


def install(folder):
    path = str(folder / "libcuda.so.1")
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", path, "-x", "c", "-"]
    subprocess.run(command, input=LIBRARY, text=True, check=True)
    c_void_p.in_dll(ctypes.CDLL(path), "lookup").value = ctypes.cast(lookup, c_void_p).value

    def compile_all(*arguments, original=driver.compile_all):
        compiled.update(found := original(*arguments))
        return found

    driver.compile_all = compile_all


def check_refusals():
    faults = [
        ("gpus", 0, "finds no GPU", False),
        ("version", 11080, "driver is too old", False),
        ("capability", (7, 5), "capability 7.5, which is too old", False),
        ("loads_code", False, "Update the driver", True),
        ("computes", False, "does not give the CPU's result", True),
    ]
    for name, value, message, seems_available in faults:
        layer = hz.nn.Linear(2, 2)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Machine, name, value)
            assert hz.cuda.is_available() == seems_available
            with pytest.raises(hz.HybridizeError, match=message):
                layer.cuda()
        assert layer.weight.device == "cpu"
        finding._device.cache_clear()


def check_use():
    @hz.to_static
    def function(x, number):
        return hz.concat([x, (number * 3).reshape(1)]) * x.sum()

    x = hz.tensor([1, 2], device="cuda")
    waits = Machine.waits
    found = function(x, hz.tensor(-(1 << 40)))
    assert Machine.waits == waits
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(found.tolist).result() == [3, 6, -9 << 40]
    hz.cuda.synchronize()
    assert not thread.contexts


def check_running_out():
    kept = hz.tensor(np.ones(1 << 20, np.float32), device="cuda")
    with pytest.raises(MemoryError, match="no memory left"):
        hz.tensor(np.ones(1 << 22, np.float32), device="cuda")
    for size in (5 << 19, 4 << 19):  # the second fits only once the first has left the cache
        hz.tensor(np.ones(size, np.float32), device="cuda")
    assert kept.numpy().all()


if __name__ == "__main__":
    install(Path(sys.argv[1]))
    check_refusals()
    check_use()
    check_running_out()
    print("ok")
