"""Calling a function in a forked process, which may crash or hang, and has nothing to import."""

import multiprocessing
import os
import sys

from pytest_qnnval.compile import onnx_worker

CRASHED, HUNG = "crashed", "hung"


def in_fork(function, *arguments, timeout=300):
    """What the function returns, or CRASHED or HUNG. What it prints is dropped."""

    def answer():
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        sender.send(function(*arguments))

    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=answer)
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(timeout) else HUNG
    except EOFError:
        return CRASHED
    finally:
        process.kill()
        process.join()
        receiver.close()


def forking_onnx_workers(start_program):
    """In place of `child.run_program`. A forked ONNX worker saves the second that its imports take."""

    def serve(cwd):
        os.chdir(cwd)
        sys.argv[1:] = ["request", "reply"]
        os.dup2(os.pipe()[0], 0)  # a worker ends when its input closes
        onnx_worker.serve(onnx_worker._answer)

    def run_program(command, timeout, cwd, env=None):
        if onnx_worker.__name__ not in command:
            return start_program(command, timeout, cwd, env)
        in_fork(serve, cwd, timeout=timeout)
        return int(not (cwd / "reply").exists()), ""

    return run_program
