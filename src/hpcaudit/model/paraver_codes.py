"""Extrae's numeric IDs for states and events, which Paraver's standard configurations expect."""

RUNNING, OTHERS, MEMORY_TRANSFER = 1, 15, 17
STATES = {
    0: "Idle",
    RUNNING: "Running",
    2: "Not created",
    3: "Waiting a message",
    4: "Blocking Send",
    6: "Test/Probe",
    8: "Wait/WaitAll",
    10: "Immediate Send",
    11: "Immediate Receive",
    12: "I/O",
    13: "Group Communication",
    OTHERS: "Others",
    16: "Send Receive",
    MEMORY_TRANSFER: "Memory transfer",
}

POINT_TO_POINT, COLLECTIVE, OTHER, ONE_SIDED, FILE = range(50000001, 50000006)
SENT_SIZE, RECEIVED_SIZE, ROOT, COMMUNICATOR = range(50100001, 50100005)
SAMPLE, APPLICATION, IO, INSTRUCTIONS, CYCLES = 30000000, 40000001, 40000004, 42000050, 42000059
PARALLEL, PARALLEL_FUNCTION, USER_FUNCTION, CALLER, CALLER_LINE = 60000001, 60000018, 60000019, 70000001, 80000001
CUDA_CALL, CUDA_KERNEL = 63000000, 63000006
THREAD_WAIT, GPU_COPY, FUNCTION = 91000001, 91000002, 91000003  # Not Extrae's.
EVENT_TYPES = {
    POINT_TO_POINT: "MPI Point-to-point",
    COLLECTIVE: "MPI Collective Comm",
    OTHER: "MPI Other",
    ONE_SIDED: "MPI One-sided",
    FILE: "MPI I/O",
    SENT_SIZE: "Send Size in MPI Global OP",
    RECEIVED_SIZE: "Recv Size in MPI Global OP",
    ROOT: "Root in MPI Global OP",
    COMMUNICATOR: "Communicator in MPI Global OP",
    SAMPLE: "Sampled functions",
    APPLICATION: "Application",
    IO: "I/O calls",
    INSTRUCTIONS: "PAPI_TOT_INS [Instructions completed]",
    CYCLES: "PAPI_TOT_CYC [Total cycles]",
    PARALLEL: "Parallel (OMP)",
    PARALLEL_FUNCTION: "Executed OpenMP parallel function",
    USER_FUNCTION: "User function",
    FUNCTION: "Functions in the other tool's trace",
    THREAD_WAIT: "Sleeps, and calls into the OpenMP and pthread runtimes",
    CUDA_CALL: "CUDA library call",
    CUDA_KERNEL: "CUDA kernel",
    GPU_COPY: "GPU copies and memsets",
    CALLER: "Caller at level 1",
    CALLER_LINE: "Caller line at level 1",
}

# The event type and state of MPI calls, and each one's value.
_CALLS = {
    (POINT_TO_POINT, 3): ("Recv=2 Mrecv=192"),
    (POINT_TO_POINT, 4): ("Send=1 Bsend=33 Rsend=35 Ssend=34"),
    (POINT_TO_POINT, 6): ("Probe=61 Iprobe=62 Mprobe=190 Improbe=191"),
    (POINT_TO_POINT, 8): ("Wait=5 Waitall=6 Waitany=59 Waitsome=60"),
    (POINT_TO_POINT, 10): ("Isend=3 Ibsend=36 Irsend=38 Issend=37"),
    (POINT_TO_POINT, 11): ("Irecv=4 Imrecv=193"),
    (POINT_TO_POINT, 15): ("Cancel=40 Recv_init=116 Send_init=117 Bsend_init=112 Rsend_init=121 Ssend_init=122"),
    (POINT_TO_POINT, 16): ("Sendrecv=41 Sendrecv_replace=42"),
    (COLLECTIVE, 13): (
        "Bcast=7 Barrier=8 Reduce=9 Allreduce=10 Alltoall=11 Alltoallv=12 Gather=13 Gatherv=14 Scatter=15 Scatterv=16 "
        "Allgather=17 Allgatherv=18 Scan=30 Reduce_scatter=80 Ireduce=154 Iallreduce=155 Ibarrier=156 Ibcast=157 "
        "Ialltoall=158 Ialltoallv=159 Iallgather=160 Iallgatherv=161 Igather=162 Igatherv=163 Iscatter=164 "
        "Iscatterv=165 Iscan=167 Reduce_scatter_block=168 Ireduce_scatter_block=169 Alltoallw=170 Ialltoallw=171 "
        "Neighbor_allgather=174 Ineighbor_allgather=175 Neighbor_allgatherv=176 Ineighbor_allgatherv=177 "
        "Neighbor_alltoall=178 Ineighbor_alltoall=179 Neighbor_alltoallv=180 Ineighbor_alltoallv=181 "
        "Neighbor_alltoallw=182 Ineighbor_alltoallw=183 Exscan=214 Iexscan=215 Ireduce_scatter=166"
    ),
    (OTHER, 8): ("Test=39 Testall=125 Testany=126 Testsome=128"),
    (OTHER, 15): (
        "Init=31 Finalize=32 Abort=100 Start=123 Startall=124 Request_free=115 Request_get_status=153 "
        "Buffer_detach=114 Comm_create=21 Comm_create_group=213 Comm_dup=22 Comm_dup_with_info=211 Comm_split=23 "
        "Comm_split_type=194 Comm_free=25 Comm_spawn=151 Comm_spawn_multiple=152 Cart_create=43 Cart_sub=49 "
        "Graph_create=54 Dist_graph_create=173 Dist_graph_create_adjacent=212 Intercomm_create=96 Intercomm_merge=97"
    ),
    (ONE_SIDED, 17): (
        "Put=65 Get=66 Accumulate=67 Get_accumulate=172 Fetch_and_op=184 Compare_and_swap=185 Win_fence=68"
    ),
    (ONE_SIDED, 15): (
        "Win_create=63 Win_free=64 Win_start=69 Win_complete=70 Win_post=71 Win_wait=72 Win_test=73 Win_lock=74 "
        "Win_unlock=75 Win_flush=186 Win_flush_all=187 Win_flush_local=188 Win_flush_local_all=189"
    ),
    (FILE, 12): (
        "File_open=141 File_close=142 File_read=143 File_read_all=144 File_write=145 File_write_all=146 "
        "File_read_at=147 File_read_at_all=148 File_write_at=149 File_write_at_all=150 File_write_all_begin=195 "
        "File_write_all_end=196 File_read_all_begin=197 File_read_all_end=198 File_write_at_all_begin=199 "
        "File_write_at_all_end=200 File_read_at_all_begin=201 File_read_at_all_end=202 File_read_ordered=203 "
        "File_read_ordered_begin=204 File_read_ordered_end=205 File_read_shared=206 File_write_ordered=207 "
        "File_write_ordered_begin=208 File_write_ordered_end=209 File_write_shared=210"
    ),
}
MPI_CALLS = {
    f"MPI_{name}": (event_type, int(value), state)
    for (event_type, state), calls in _CALLS.items()
    for name, value in (call.split("=") for call in calls.split())
}
MPI_CALLS["MPI_Init_thread"] = MPI_CALLS["MPI_Init"]
# Values from here on are free for the calls that Extrae does not know.
FIRST_FREE_VALUE = 1000
