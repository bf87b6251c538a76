"""Generates the benchmark kernels as LLVM IR. No optimisation pass runs, so each loop executes exactly as written.

Every kernel is `void name(ptr a, ptr b, ptr c, i64 array_bytes, i64 repeats, ptr scratch)`.
"""

from dataclasses import dataclass

from hpcaudit.model.machine import VectorUnit, compute_ceiling_name

SCALE = 3.0
VECTORS_PER_STEP = 4
CLOCK_CYCLES_PER_REPEAT = 64

_PARAMETERS = "ptr %a, ptr %b, ptr %c, i64 %bytes, i64 %repeats, ptr %scratch"


@dataclass(frozen=True)
class ComputeKernel:
    """Independent dependency chains in registers. `scratch` holds their initial and final values, `a` the operands."""

    precision_bits: int
    vector_bits: int
    fma: bool
    unit: VectorUnit

    @property
    def name(self) -> str:
        return compute_ceiling_name(self.precision_bits, self.vector_bits, self.fma, self.unit)

    @property
    def lanes(self) -> int:
        return self.vector_bits // self.precision_bits

    @property
    def chains(self) -> int:
        """Enough to hide any unit's latency, with registers left for the operands."""
        return self.unit.registers * 7 // 8

    @property
    def flops_per_repeat(self) -> int:
        return self.chains * self.lanes * (2 if self.fma else 1)

    def generate_ir(self) -> str:
        element = "double" if self.precision_bits == 64 else "float"
        ir_type = element if self.lanes == 1 else f"<{self.lanes} x {element}>"
        prologue = [f"%x = load {ir_type}, ptr %a", f"%py = getelementptr {ir_type}, ptr %a, i64 1"]
        prologue.append(f"%y = load {ir_type}, ptr %py")
        phis, body, epilogue = [], [], []
        for chain in range(self.chains):
            prologue.append(f"%p{chain} = getelementptr {ir_type}, ptr %scratch, i64 {chain}")
            prologue.append(f"%first{chain} = load {ir_type}, ptr %p{chain}")
            phis.append(f"%v{chain} = phi {ir_type} [%first{chain}, %entry], [%w{chain}, %repeat.end]")
            if self.fma:
                body.append(f"%w{chain} = call {ir_type} @llvm.fma({ir_type} %x, {ir_type} %y, {ir_type} %v{chain})")
            else:
                body.append(f"%w{chain} = {'fmul' if chain % 2 else 'fadd'} {ir_type} %v{chain}, %x")
            epilogue.append(f"store {ir_type} %w{chain}, ptr %p{chain}")
        return _generate_loop_function(self.name, prologue, phis, body, epilogue)


@dataclass(frozen=True)
class MemoryKernel:
    """Sweeps over arrays of doubles."""

    operation: str
    non_temporal: bool = False

    @property
    def name(self) -> str:
        return self.operation + "_nt" * self.non_temporal

    @property
    def arrays_moved(self) -> int:
        """STREAM's convention: explicit reads and writes, without write-allocate traffic."""
        return {"load": 2, "update": 2, "copy": 2, "scale": 2, "add": 3, "triad": 3}[self.operation]

    @property
    def arrays_touched(self) -> int:
        return 1 if self.operation == "update" else self.arrays_moved

    def generate_ir(self, unit: VectorUnit, fence: str) -> str:
        ir_type = f"<{unit.bits // 64} x double>"
        body = ["br label %step", "step:", "%offset = phi i64 [0, %repeat], [%offset.next, %step]"]
        phis, epilogue = [], [fence] if self.non_temporal else []
        if self.operation == "load":
            phis.append(f"%total = phi {ir_type} [zeroinitializer, %entry], [%sum.next, %repeat.end]")
            body.append(f"%sum = phi {ir_type} [%total, %repeat], [%sum.next, %step]")
            epilogue.append(f"store {ir_type} %sum.next, ptr %scratch")
        for index in range(VECTORS_PER_STEP):
            body.append(f"%at{index} = add i64 %offset, {index * unit.bits // 8}")
            body += [f"%p{array}{index} = getelementptr i8, ptr %{array}, i64 %at{index}" for array in "abc"]
            body += self._generate_vector_step(index, ir_type, unit.fma)
        if self.operation == "load":
            # Summing every vector would measure the adders. The volatile loads are not eliminated.
            body.append(f"%sum.next = fadd {ir_type} %sum, %c0")
        body.append(f"%offset.next = add i64 %offset, {VECTORS_PER_STEP * unit.bits // 8}")
        body += ["%swept = icmp eq i64 %offset.next, %bytes", "br i1 %swept, label %repeat.end, label %step"]
        return _generate_loop_function(self.name, [], phis, body, epilogue)

    def _generate_vector_step(self, index: int, ir_type: str, fma: bool) -> list[str]:
        def generate_load(array: str) -> str:
            return f"%{array}{index} = load volatile {ir_type}, ptr %p{array}{index}"

        scale, b, c, result = f"splat (double {SCALE})", f"%b{index}", f"%c{index}", f"%r{index}"
        fused = [f"{result} = call {ir_type} @llvm.fma({ir_type} {scale}, {ir_type} {c}, {ir_type} {b})"]
        unfused = [f"%t{index} = fmul {ir_type} {c}, {scale}", f"{result} = fadd {ir_type} {b}, %t{index}"]
        lines = {
            "load": [generate_load("b"), generate_load("c")],
            "update": [generate_load("a"), f"{result} = fadd {ir_type} %a{index}, {scale}"],
            "copy": [generate_load("b"), f"{result} = bitcast {ir_type} {b} to {ir_type}"],
            "scale": [generate_load("b"), f"{result} = fmul {ir_type} {b}, {scale}"],
            "add": [generate_load("b"), generate_load("c"), f"{result} = fadd {ir_type} {b}, {c}"],
            "triad": [generate_load("b"), generate_load("c"), *(fused if fma else unfused)],
        }[self.operation]
        if self.operation != "load":
            lines.append(f"store {ir_type} {result}, ptr %pa{index}{', !nontemporal !0' * self.non_temporal}")
        return lines


STREAM_OPERATIONS = ("copy", "scale", "add", "triad")
MEMORY_KERNELS = (
    MemoryKernel("load"),
    MemoryKernel("update"),
    *(MemoryKernel(operation, non_temporal) for non_temporal in (False, True) for operation in STREAM_OPERATIONS),
)


def list_compute_kernels(unit: VectorUnit) -> list[ComputeKernel]:
    return [
        ComputeKernel(precision, width, fma, unit)
        for precision in (64, 32)
        for width in (512, 256, 128, precision)
        for fma in (True, False)
        if width <= unit.bits and (unit.fma or not fma)
    ]


def generate_module_ir(unit: VectorUnit) -> str:
    is_arm = unit.name == "NEON"
    fence = "fence seq_cst" if is_arm else "call void @llvm.x86.sse.sfence()"
    # The addend is a register, because some cores eliminate additions of an immediate during register renaming.
    additions = "\\0A".join(["add $0, $0, $2" if is_arm else "add $2, $0"] * CLOCK_CYCLES_PER_REPEAT)
    flags = "cc" if is_arm else "flags"
    clock = _generate_loop_function(
        "clock_chain",
        [],
        ["%count = phi i64 [0, %entry], [%count.next, %repeat.end]"],
        [f'%count.next = call i64 asm sideeffect "{additions}", "=&r,0,r,~{{{flags}}}"(i64 %count, i64 %bytes)'],
        ["store i64 %count.next, ptr %scratch"],
    )
    functions = [kernel.generate_ir() for kernel in list_compute_kernels(unit)]
    functions += [kernel.generate_ir(unit, fence) for kernel in MEMORY_KERNELS]
    attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" }'
    return "\n".join([*functions, clock, _TIMING_IR, attributes, "!0 = !{i32 1}"])


def _generate_loop_function(
    name: str, prologue: list[str], phis: list[str], body: list[str], epilogue: list[str]
) -> str:
    falls_through = [] if body[-1].startswith("br ") else ["br label %repeat.end"]
    lines = [f"define void @{name}({_PARAMETERS}) #0 {{", "entry:", *prologue, "br label %repeat"]
    lines += ["repeat:", "%left = phi i64 [%repeats, %entry], [%left.next, %repeat.end]", *phis, *body]
    lines += [*falls_through, "repeat.end:", "%left.next = sub i64 %left, 1", "%done = icmp eq i64 %left.next, 0"]
    lines += ["br i1 %done, label %exit, label %repeat", "exit:", *epilogue, "ret void", "}"]
    return "\n".join(lines)


# The start barrier and the clock reads are native code, because the GIL would serialise the threads' starts.
_TIMING_IR = f"""
declare i32 @clock_gettime(i32, ptr)
declare i32 @sched_yield()
define void @timed(ptr %kernel, ptr %pending, ptr %start, ptr %end, {_PARAMETERS}) #0 {{
entry:
  atomicrmw sub ptr %pending, i64 1 seq_cst
  br label %wait
wait:
  call i32 @sched_yield()
  %missing = load atomic i64, ptr %pending acquire, align 8
  %waiting = icmp sgt i64 %missing, 0
  br i1 %waiting, label %wait, label %run
run:
  call i32 @clock_gettime(i32 1, ptr %start)
  call void %kernel({_PARAMETERS})
  call i32 @clock_gettime(i32 1, ptr %end)
  ret void
}}
"""
