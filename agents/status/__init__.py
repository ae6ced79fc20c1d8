"""What status events add up to: a notification's status, the metrics and the log."""
