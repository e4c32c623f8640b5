//! What holds for every job, whatever the server goes through.

mod back_pressure;
mod cluster;
mod failover;
mod interference;
mod jobs;
mod restarts;
mod waiting;
