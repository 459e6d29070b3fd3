"""Takes compiled code to other processes, through the disk cache and in pickles."""
