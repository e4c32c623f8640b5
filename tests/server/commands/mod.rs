//! Parsing, and what the commands say about themselves.

mod arguments;
mod hints;
mod metadata;
