"""The rules for ids, numbers, times and lists, shared by files, data frames and requests."""
