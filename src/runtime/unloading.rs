//! When the module may not be unloaded. The server keeps pointers to a module's commands in ACL
//! rules, in queued and held commands and as each client's last command, and crashes on them later.

use super::Runtime;
use crate::base::text::shown;
use crate::host::{Host, ListedClient, access};

/// How many clients one log line names.
const CLIENTS_NAMED: usize = 20;

impl Runtime {
    pub fn unload_obstacle(&self, host: &dyn Host) -> Option<String> {
        if let Some(record) = self.jobs.busy() {
            let (id, key) = (&record.origin.id, shown(&record.key));
            return Some(format!(
                "job {id} on {key} is under way; wait for it, or pause or cancel it"
            ));
        }
        if let readers @ 1.. = self.deliveries.readers.count() {
            return Some(format!(
                "{readers} readers are blocked on the module; delete the policies that serve reads, and let the readers time out"
            ));
        }
        if let Some(user) = access::user_with_rule_for_module(host) {
            return Some(format!(
                "the ACL rules of user {} name a STREAM command, and the server would crash on them; \
                 take those rules away first, or restart the server instead",
                shown(&user)
            ));
        }
        if self.guard.expiries.due().is_some() {
            return Some("a large stream is about to expire; try again in a few seconds".into());
        }
        if self.guard.may_have_waiting_stand_in() {
            return Some(
                "a guarded command may be waiting in a transaction or a pause; try again".into(),
            );
        }
        clients_in_the_way(host)
    }
}

fn clients_in_the_way(host: &dyn Host) -> Option<String> {
    let reply = host.read(c"CLIENT", &[b"LIST"]).ok()?;
    let is_in_the_way = |client: &ListedClient| {
        let last_command = client.field("cmd");
        // A client in the middle of `EXEC` is the one that is running this unload.
        last_command.starts_with(b"stream.")
            || (client.number("multi") > 0 && last_command != b"exec")
    };
    let clients = ListedClient::all(&reply)
        .filter(is_in_the_way)
        .take(CLIENTS_NAMED);
    let ids: Vec<_> = clients
        .map(|client| client.number("id").to_string())
        .collect();
    (!ids.is_empty()).then(|| {
        format!(
            "the clients with IDs {} last ran a STREAM command or have a transaction open, and the \
             server could crash on them; wait for their next command, or use CLIENT KILL ID",
            ids.join(" ")
        )
    })
}
