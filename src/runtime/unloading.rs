//! When the module may not be unloaded. The server keeps pointers to a module's commands in ACL
//! rules, in queued and held commands and as each client's last command, and crashes on them later.
//! So an unload goes ahead only where all of those can be seen, and none is there.

use super::Runtime;
use crate::base::error::Result;
use crate::base::text::shown;
use crate::host::{Host, ListedClient, ServerFault, access};

/// How many clients one log line names.
const CLIENTS_NAMED: usize = 20;

impl Runtime {
    pub fn unload_obstacle(&self, host: &dyn Host) -> Option<String> {
        if host.has_fault(ServerFault::LooksCommandsUpAhead) {
            return Some(
                "this server looks commands up before their turn, and could crash on one of the \
                 module's; restart it instead"
                    .into(),
            );
        }
        if let Some(record) = self.jobs.busy() {
            let (id, key) = (&record.origin.id, shown(&record.key));
            return Some(format!(
                "job {id} on {key} is under way; wait for it, or pause or cancel it"
            ));
        }
        if self.waiting_commands.count() > 0 {
            return Some("a guarded command is under way; try again shortly".into());
        }
        if let readers @ 1.. = self.deliveries.readers.count() {
            return Some(format!(
                "{readers} readers are blocked on the module; delete the policies that serve reads, and let the readers time out"
            ));
        }
        acl_rule_in_the_way(host)
            .and_then(|found| found.map_or_else(|| clients_in_the_way(host), |why| Ok(Some(why))))
            .unwrap_or_else(|error| {
                Some(format!("{}; restart the server instead", error.message()))
            })
    }
}

fn acl_rule_in_the_way(host: &dyn Host) -> Result<Option<String>> {
    Ok(access::user_with_rule_for_module(host)?.map(|user| {
        format!(
            "the ACL rules of user {} name a STREAM command, and the server would crash on them; \
             take those rules away first, or restart the server instead",
            shown(&user)
        )
    }))
}

fn clients_in_the_way(host: &dyn Host) -> Result<Option<String>> {
    let reply = host.read(c"CLIENT", &[b"LIST"])?;
    // That includes the client whose `EXEC` is running this unload.
    let is_in_the_way = |client: &ListedClient| {
        client.field("cmd").starts_with(b"stream.") || client.number("multi") > 0
    };
    let clients = ListedClient::all(&reply)
        .filter(is_in_the_way)
        .take(CLIENTS_NAMED);
    let ids: Vec<_> = clients
        .map(|client| client.number("id").to_string())
        .collect();
    Ok((!ids.is_empty()).then(|| {
        format!(
            "the clients with IDs {} last ran a STREAM command or are in a transaction, and the \
             server could crash on them; wait for their next command, or use CLIENT KILL ID",
            ids.join(" ")
        )
    }))
}
