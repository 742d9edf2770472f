"""What a story must come to. It knows the story and the documented rules, and nothing of the package.

An answer is True (must), False (must not) or None (either). A test's verdict is the set of those that it may have.
"""
