"""What /verify and /settle do for `batch-settlement`."""
