"""Stresses the states in which an interpreter's frames are inconsistent. Usage: soak.py CPU_SECONDS"""

import asyncio
import importlib.util
import os
import sys
import tempfile
import threading
import time

SCRATCH_FILE = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115


def execute_new_code():
    for index in range(60):
        namespace = {"stream": SCRATCH_FILE}
        exec(f"def f{index}():\n stream.seek(0)\n return sum(range(99))\nf{index}()", namespace)
        namespace.clear()


def run_generators():
    def generate(depth):
        yield from generate(depth - 1) if depth else range(50)

    for _ in range(40):
        assert sum(generate(12)) == 1225


def run_coroutines():
    async def run_task():
        for _ in range(10):
            await asyncio.sleep(0)

    async def run_tasks():
        await asyncio.gather(*(run_task() for _ in range(20)))

    asyncio.run(run_tasks())


def recurse_deeply():
    class Node:
        def __init__(self, depth):
            self.child = Node(depth - 1) if depth else None

    def recurse(depth):
        return recurse(depth - 1) + 1 if depth else 0

    def recurse_through_c(depth):
        return sum(map(recurse_through_c, [depth - 1])) if depth else 1 // depth

    for _ in range(10):
        assert recurse(800) == 800
        Node(150)
        try:  # noqa: SIM105
            recurse_through_c(150)
        except ZeroDivisionError:
            pass


def churn_threads():
    threads = [threading.Thread(target=task) for task in (run_generators, execute_new_code, recurse_deeply)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def switch_greenlets():
    from greenlet import getcurrent, greenlet

    def switch_back(depth):
        return sum(map(switch_back, [depth - 1])) if depth else getcurrent().parent.switch() or 0

    for _ in range(10):
        children = [greenlet(switch_back) for _ in range(10)]
        for child in children:
            child.switch(10)
        for child in children[::2]:
            child.switch(1)


def fork_child():
    if (child := os.fork()) == 0:
        run_generators()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def run_subinterpreter():
    module = importlib.import_module("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
    interpreter = module.create()
    module.run_string(interpreter, "total = sum(index * index for index in range(20000))")
    module.destroy(interpreter)


def write_forever():
    while True:
        os.pwrite(SCRATCH_FILE.fileno(), b"x", 0)


tasks = [execute_new_code, run_generators, run_coroutines, recurse_deeply, churn_threads]
tasks += [switch_greenlets] if importlib.util.find_spec("greenlet") else []
deadline_s = time.process_time() + float(sys.argv[1])
while time.process_time() < deadline_s:
    for task in [*tasks * 10, fork_child, run_subinterpreter]:
        task()
# A daemon thread makes timed calls while the main thread finalizes the interpreter.
threading.Thread(target=write_forever, daemon=True).start()
time.sleep(0.01)
print("finished")
