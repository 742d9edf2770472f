"""Running a user's loop once, and replaying its steps in a check."""
