/* The encoding of a trace; storage/trace_decoder.py reads it.

   Each thread fills blocks, which become the payloads of chunks. A block can be read without those before it: it
   starts with the thread's number, its own number in the thread, the time, the end of the last call, the number of
   operations so far, and the context. Records follow: a head byte, then numbers in LEB128. Times are ticks since the
   process began. Operations and other details precede the call that they belong to.

   The blocks of thread 1024 hold the GPUs' work instead, as rows of five numbers without a head: the row of
   `gpu_work`, the time of the host's call or 0, the start, the length and the bytes. storage/gpu_trace.py reads them.
 */
#pragma once

/* Chunks have fixed offsets, so that a longer copy of a block, or a newer block, can overwrite one. */
enum { TRACE_CHUNK_BYTES = 64 << 10 };

enum record_head {
    RECORD_SAMPLE,           /* time, path, weight in ticks */
    RECORD_CONTEXT,          /* ticks since the block's last such record or since the process began, context */
    RECORD_REPEAT,           /* the number of polls merged into the call */
    RECORD_BURST_COUNTS,     /* instructions, cycles */
    RECORD_CHANNEL_COUNT,    /* is_receive, communicator, peer, tag, how many messages the channel had before */
    RECORD_COMPLETE,         /* thread, number of the operation */
    RECORD_RESOLVE,          /* peer plus 1, tag: the envelope of the wildcard receive that has just completed */
    RECORD_CANCEL,           /* the operation that has just completed was cancelled */
    RECORD_COMMUNICATOR,     /* its number here, identity, local rank, size, remote size, side; once in each block */
    RECORD_COMPLETE_RECENT = 0x10, /* + how many operations this thread has posted since */
    RECORD_CALL = 0x20,            /* + site; ticks since the last call's end, ticks in the call */
    RECORD_FAR_CALL = 0x60,        /* + site % 32; site / 32, then as above */
    RECORD_OPERATION = 0x80,       /* + 16 * (kind - 1) + flags; then the fields that the flags name, in their order */
};

/* Fields that are left out are those of the block's last operation of the kind, and 0 at first. The tag of a
   collective counts those before it on the communicator, and is expected to rise by one. */
enum operation_flag {
    HAS_CHANNEL = 1, /* communicator, tag */
    HAS_PEER = 2,    /* its rank in the communicator plus 1, or 0 */
    HAS_BYTES = 4,   /* sent; for a collective, also received */
    IS_PENDING = 8,  /* a later call completes it */
};

/* OperationKind in model/trace.py explains these. */
enum operation_kind {
    OPERATION_NONE,
    OPERATION_SEND,
    OPERATION_SYNCHRONOUS_SEND,
    OPERATION_RECEIVE,
    OPERATION_PROBE,
    OPERATION_BARRIER,
    OPERATION_FROM_ROOT,
    OPERATION_TO_ROOT,
    OPERATION_COLLECTIVE,
    OPERATION_KIND_COUNT,
};
