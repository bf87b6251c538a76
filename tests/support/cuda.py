"""Builds the mocks for CUDA, and programs that run on them, from NVIDIA's compiler and headers."""

import re
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.cli import run_command

NVIDIA = Path(sysconfig.get_path("purelib"), "nvidia")
TOOLKIT = NVIDIA / "cu13"
SOURCES = Path(__file__).parents[1] / "gpu"
PROBE = Path(__file__).parents[2] / "src" / "hpcaudit" / "probe"
CUPTI_HEADERS = {12: NVIDIA / "cuda_cupti" / "include", 13: TOOLKIT / "include"}
REAL_CUPTIS = {major: directory.parent / "lib" / f"libcupti.so.{major}" for major, directory in CUPTI_HEADERS.items()}
# The wheels of CUDA 12 have no `crt` or NVTX headers of their own here; neither holds a record of CUPTI's.
INCLUDES = {
    12: [f"-I{CUPTI_HEADERS[12]}", f"-I{NVIDIA}/cuda_runtime/include", f"-I{TOOLKIT}/include"],
    13: [f"-I{TOOLKIT}/include"],
}


def list_cuda_calls(major):
    """(domain, number, name) of every CUDA call that CUPTI knows."""
    return [
        (domain, int(number), name)
        for domain, kind in ((1, "driver"), (2, "runtime"))
        for name, number in re.findall(
            r"_CBID_(_*cu\w+) += (\d+)", (CUPTI_HEADERS[major] / f"cupti_{kind}_cbid.h").read_text()
        )
    ]


class MockCuda:
    """DIRECTORY/driver has libcuda, and DIRECTORY/12 and DIRECTORY/13 are laid out like toolkits."""

    def __init__(self, directory):
        self.directory, self.driver = directory, directory / "driver" / "libcuda.so.1"
        self.nccl = self.driver.with_name("libnccl.so.2")
        self.shared, self.static = directory / "shared", directory / "static"
        nvcc = (TOOLKIT / "bin" / "nvcc", "-g", "-c", "-arch=compute_75", SOURCES / "programs" / "scenarios.cu")
        with ThreadPoolExecutor() as pool:
            # Without optimisation, nvcc's stubs are frames on the stack.
            compiled = [
                pool.submit(run_command, *nvcc, f"-O{level}", "-o", directory / f"O{level}.o") for level in (0, 2)
            ]
            self._build_library(self.driver, "driver.c", 13)
            compiled += [pool.submit(self._build_cupti, major) for major in INCLUDES]
            compiled.append(pool.submit(self._build_library, self.nccl, "nccl.c", 13, self.driver))
            self._build_library(self.get_runtime_path(13), "runtime.c", 13, self.driver)
            for compilation in compiled:
                compilation.result()
        self.link("g++", self.shared)
        runtime = ("-x", "c", "-O2", "-g", SOURCES / "mock" / "runtime.c", "-x", "none")
        self._link("g++", self.static, *INCLUDES[13], directory / "O0.o", *runtime)

    def get_cupti_path(self, major):
        return self.directory / str(major) / "extras" / "CUPTI" / "lib64" / f"libcupti.so.{major}"

    def get_runtime_path(self, major):
        return self.directory / str(major) / "lib64" / f"libcudart.so.{major}"

    def build(self, source, program, *extra_arguments, compiler="g++"):
        """Compiles another .cu file, and links it with the shared runtime."""
        objects, runtime = program.with_suffix(".o"), self.get_runtime_path(13)
        run_command(TOOLKIT / "bin" / "nvcc", "-g", "-O2", "-c", "-arch=compute_75", source, "-o", objects)
        return self._link(compiler, program, objects, *extra_arguments, runtime, f"-Wl,-rpath,{runtime.parent}")

    def link(self, compiler, program, *extra_arguments):
        """The scenarios, with the shared runtime."""
        runtime = self.get_runtime_path(13)
        return self._link(
            compiler, program, self.directory / "O2.o", *extra_arguments, runtime, f"-Wl,-rpath,{runtime.parent}"
        )

    def _link(self, compiler, program, *inputs):
        run_command(compiler, *inputs, self.driver, f"-Wl,-rpath,{self.driver.parent}", "-lstdc++", "-o", program)
        return program

    def _build_cupti(self, major):
        directory = self.get_cupti_path(major).parent
        directory.mkdir(parents=True)
        entries = "".join(f'[{domain}][{number}] = "{name}",\n' for domain, number, name in list_cuda_calls(major))
        (directory / "call_names.h").write_text(f"static const char *const CALL_NAMES[3][2048] = {{\n{entries}}};\n")
        self._build_library(self.get_cupti_path(major), "cupti.c", major, f"-I{directory}", self.driver)

    def _build_library(self, path, source, major, *extra_arguments):
        path.parent.mkdir(parents=True, exist_ok=True)
        flags = ("-O2", "-g", "-Wall", "-Werror", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", *INCLUDES[major])
        run_command(
            "gcc", *flags, SOURCES / "mock" / source, *extra_arguments, f"-Wl,-rpath,{self.driver.parent}", "-o", path
        )
