//! Calls that take effect once per key.
