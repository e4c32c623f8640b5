//! Stored forms, and other releases that read them.

mod forms;
mod rights;
mod rollback;
