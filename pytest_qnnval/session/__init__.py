"""What pytest and the `qnnval` command both call: `Bench`, one test's run on a device, and a process's devices."""
