//! Loading, settings, databases, I/O threads and panics.

mod databases;
mod io_threads;
mod loading;
mod panics;
mod settings;
mod torn_aof;
