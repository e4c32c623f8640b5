//! The line in the server's log for each change of a policy.

use crate::base::text::shown;
use crate::host::Level;
use crate::stream::Group;

pub fn log_change(group: Group, change: &str, by: &str) {
    let (host, key, name) = (
        group.stream.host,
        shown(group.stream.key),
        shown(group.name),
    );
    host.log(
        Level::Notice,
        &format!(
            "policy for key {key} group {name} db {} {change} by {by}",
            host.db()
        ),
    );
}
