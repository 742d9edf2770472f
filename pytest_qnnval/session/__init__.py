"""What both fronts call: `Bench`, one test's run on a device, and a process's devices."""
