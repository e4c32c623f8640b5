//! Loading, settings, databases and panics.

mod databases;
mod loading;
mod panics;
mod settings;
