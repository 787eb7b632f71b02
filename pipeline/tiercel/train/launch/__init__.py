"""Starting workers: alone, under horovodrun or torchrun, or on Ray."""
