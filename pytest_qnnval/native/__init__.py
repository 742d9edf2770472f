"""The QNN C API through ctypes. Standard library only, Python 3.8 or later, and only ever run as a child process."""
