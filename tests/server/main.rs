//! The tests against real servers, in one binary so that it links once. `testkit` is the harness.

mod arguments;
mod back_pressure;
mod barrage;
mod chaos;
mod cluster;
mod databases;
mod failover;
mod fixtures;
mod harness;
mod interference;
mod jobs;
mod loading;
mod metadata;
mod panics;
mod purge;
mod restarts;
mod safedel_consumer;
mod safedel_group;
mod safedel_key;
mod settings;
mod stored_forms;
mod support;
mod trim;
mod waiting;
