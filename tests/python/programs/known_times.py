"""Functions with known CPU times, for every supported CPython. Prints the times that it achieved as JSON."""

import gc
import hashlib
import json
import sys
import threading
import time

CPU_TIMES_S = {}
BUFFER = bytes(1 << 20)


def interpret_long(deadline_s):
    while time.thread_time() < deadline_s:
        total = 0
        for index in range(3000): total += index * index  # interpret_long  # noqa: E701  # fmt: skip


def größe_λ(deadline_s):
    while time.thread_time() < deadline_s:
        total = 0
        for index in range(3000): total += index * index  # größe_λ  # noqa: E701  # fmt: skip


def call_extension(deadline_s):
    while time.thread_time() < deadline_s:
        hashlib.sha256(BUFFER)  # call_extension


def call_library(deadline_s):
    document = list(range(2000))
    while time.thread_time() < deadline_s:
        json.dumps(document, indent=1)  # call_library


def collect_garbage(deadline_s):
    containers = [[] for _ in range(20000)]
    while time.thread_time() < deadline_s:
        gc.collect()  # collect_garbage
    return containers


def run_in_thread(deadline_s):
    while time.thread_time() < deadline_s:
        total = 0
        for index in range(3000): total += index * index  # run_in_thread  # noqa: E701  # fmt: skip


def measure_function(function, duration_s):
    start_s = time.thread_time()
    function(start_s + duration_s)  # measure_function
    CPU_TIMES_S[function.__name__] = time.thread_time() - start_s


def write_file():
    with open("output.bin", "wb", buffering=0) as stream:  # noqa: PTH123
        stream.write(BUFFER)  # write_file


def sleep_briefly():
    threading.Event().wait(0.02)  # sleep_briefly


for measured in (interpret_long, größe_λ, call_extension, call_library, collect_garbage):
    measure_function(measured, 0.15 if measured is interpret_long else 0.05)
thread = threading.Thread(target=measure_function, args=(run_in_thread, 0.1))
thread.start()
thread.join()
write_file()
sleep_briefly()
json.dump(CPU_TIMES_S, sys.stdout)
