//! Real client libraries against a real server. `make test-clients` installs what they need.

mod examples;
mod workers;
