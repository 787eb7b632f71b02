"""The commands. Each imports its stage only when it is called."""
