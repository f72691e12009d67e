//! The thread that runs a controller voter over TCP.
