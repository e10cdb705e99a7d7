//! Idempotency for HTTP handlers.
