"""The QNN C API through ctypes. Standard library only, Python 3.8 or later, and only ever run as a child process.

A sweep starts it some 70 times, so it imports little: not even `typing`.
"""
