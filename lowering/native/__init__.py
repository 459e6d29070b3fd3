"""The native backend, from a function to machine code. `pipeline` lists its steps in order."""
