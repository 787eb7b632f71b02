"""What follows from earlier events. Each is defined once, on an event log, for training, updates and requests alike."""
