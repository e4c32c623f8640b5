//! The Python scripts beside this file.

use std::process::Command;

use testkit::paths;

/// What the script printed. It must succeed.
#[track_caller]
pub fn run(script: &str, args: &[String]) -> String {
    let script = paths::repository()
        .join("tests/server/support")
        .join(script);
    let output = Command::new(paths::python())
        .arg(script)
        .args(args)
        .output();
    let output = output.expect("Python starts");
    let [printed, errors] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(
        output.status.success(),
        "{}\n{printed}{errors}",
        output.status
    );
    printed.into_owned()
}
