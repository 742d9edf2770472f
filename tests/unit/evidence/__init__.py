"""The evidence model: generated runs, held to an oracle that knows the truth about their binaries.

story.py        what a story is made of
strategies.py   how stories are drawn, and which members, results and options they cover
vendor.py       a fake compiler, reference and device, below the real backend
project.py      a story's files: models, shipped binaries and tests
loops.py        the loops that those tests give as inputs
playing.py      runs pytest and qnnval, and keeps what a user would see
oracle/         what each test and run must come to, and what may then be released, from the story alone
trial.py        the oracle's account beside what was seen
promises.py     holds the one to the other
"""
