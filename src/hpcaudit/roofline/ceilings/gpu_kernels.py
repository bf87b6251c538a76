"""The GPU microbenchmarks in PTX, which the driver JIT-compiles for the installed device."""

COPY_BYTES_PER_THREAD = 16
# Independent chains hide the FMA's latency, and a long body makes the loop's own instructions under 1% of all.
_CHAINS, _STEPS = 8, 64
FLOPS_PER_REPEAT = 2 * _CHAINS * _STEPS

# Old enough for every driver and device that CUDA 12 supports.
_HEADER = """.version 6.0
.target sm_50
.address_size 64
"""
_THREAD_INDEX = """
    .reg .u32 block, width, lane, index;
    mov.u32 block, %ctaid.x;
    mov.u32 width, %ntid.x;
    mov.u32 lane, %tid.x;
    mad.lo.u32 index, block, width, lane;"""


def generate_fma_ptx(precision_bits: int) -> str:
    """`peak(repeats, results)`. Each thread starts from its index and stores its sum, so none is optimised away."""
    real, chains = f"f{precision_bits}", [f"x{chain}" for chain in range(_CHAINS)]
    starts = "\n".join(f"    add.{real} {chain}, sum, {index}.0;" for index, chain in enumerate(chains))
    steps = "\n".join(f"    fma.rn.{real} {chain}, {chain}, 0.75, 1.0;" for chain in chains * _STEPS)
    sums = "\n".join(f"    add.{real} sum, sum, {chain};" for chain in chains)
    return f"""{_HEADER}
.visible .entry peak(.param .u64 repeats, .param .u64 results) {{{_THREAD_INDEX}
    .reg .{real} sum, {", ".join(chains)};
    .reg .u64 wide, address;
    .reg .u32 remaining;
    .reg .pred has_remaining;
    ld.param.u64 wide, [repeats];
    cvt.u32.u64 remaining, wide;
    cvt.rn.{real}.u32 sum, index;
{starts}
next:
    .pragma "nounroll";
{steps}
    sub.u32 remaining, remaining, 1;
    setp.ne.u32 has_remaining, remaining, 0;
    @has_remaining bra next;
{sums}
    ld.param.u64 address, [results];
    cvta.to.global.u64 address, address;
    mad.wide.u32 address, index, {precision_bits // 8}, address;
    st.global.{real} [address], sum;
    ret;
}}
"""


COPY_PTX = f"""{_HEADER}
.visible .entry copy(.param .u64 source, .param .u64 destination) {{{_THREAD_INDEX}
    .reg .u64 from, to;
    .reg .f64 first, second;
    ld.param.u64 from, [source];
    ld.param.u64 to, [destination];
    cvta.to.global.u64 from, from;
    cvta.to.global.u64 to, to;
    mad.wide.u32 from, index, {COPY_BYTES_PER_THREAD}, from;
    mad.wide.u32 to, index, {COPY_BYTES_PER_THREAD}, to;
    ld.global.v2.f64 {{first, second}}, [from];
    st.global.v2.f64 [to], {{first, second}};
    ret;
}}
"""
