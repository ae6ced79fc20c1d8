"""Named sets of users, and the fan-out of one request or event to all of their members."""
