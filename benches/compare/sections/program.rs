//! The program on a server without the module, with the incident's data.

use std::process::{Command, Stdio};
use std::time::Duration;

use testkit::report::time;
use testkit::{Client, paths};

use super::Section;
use crate::data::{Fixtures, GROUP, KEY};
use crate::operations::Operation;
use crate::operations::delete::{DEL, DESTROY, UNLINK_TRAP};
use crate::operations::inspect::SAMPLED;
use crate::report::{Report, finding};

pub const SECTION: Section = Section {
    name: "program",
    about: "the program's status and deletions on a server without the module",
    operations: &[&DEL, &DELETE, &DELETE_GROUP, &STATUS],
    judge,
};

const DELETE: Operation = Operation {
    name: "safestream delete, no module, an empty group first",
    run: |client, _| run(client, &["delete", KEY, "--yes"], 0),
    ..UNLINK_TRAP
};
const DELETE_GROUP: Operation = Operation {
    name: "safestream delete --group, no module",
    run: |client, _| run(client, &["delete", KEY, "--group", GROUP, "--yes"], 0),
    ..DESTROY
};
const STATUS: Operation = Operation {
    name: "safestream status, no module",
    module: None,
    run: |client, _| run(client, &["status"], 1),
    ..SAMPLED
};

fn run(client: &mut Client, words: &[&str], code: i32) {
    let mut command = Command::new(paths::module().with_file_name("safestream"));
    command
        .args(["-p", client.info("server").text("tcp_port")])
        .args(words);
    let ended = command
        .stdin(Stdio::null())
        .output()
        .expect("the program starts");
    assert_eq!(ended.status.code(), Some(code), "{ended:?}");
}

fn judge(_: &Fixtures, report: &mut Report) {
    for ours in &SECTION.operations[1..] {
        report.stalls_less(ours, &DEL, 100.0);
    }
    report.target(
        "status answers within two seconds without the module",
        |report| {
            let took = report.row(&STATUS)?.answered;
            finding(
                took < Duration::from_secs(2),
                took.as_secs_f64(),
                time(took),
            )
        },
    );
}
