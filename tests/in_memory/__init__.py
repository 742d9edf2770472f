"""A backend and a device that exist only in memory, for the logic of the checks. They show nothing of QNN."""
