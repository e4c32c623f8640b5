//! Statistics, findings and reports.

mod doctor;
mod findings;
mod pendingscan;
mod pendingstats;
mod read_only;
mod runbook;
mod sampling;
