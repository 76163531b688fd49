"""A model of the store, and sessions that let one test drive it by wire or through Tcl."""
