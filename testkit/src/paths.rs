//! Where the server, the module and Python are.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const LIBRARY: &str = "libsafestream.so";

/// The root of the checkout.
pub fn repository() -> &'static Path {
    let testkit = Path::new(env!("CARGO_MANIFEST_DIR"));
    testkit.parent().expect("testkit is inside the checkout")
}

/// `$SAFESTREAM_SERVER`, else `redis-server` on `PATH`.
pub fn server() -> PathBuf {
    from_env("SAFESTREAM_SERVER").unwrap_or_else(|| "redis-server".into())
}

/// `$SAFESTREAM_MODULE`, else the library that cargo built beside the running binary.
pub fn module() -> PathBuf {
    existing(from_env("SAFESTREAM_MODULE").unwrap_or_else(|| deps_dir().join(LIBRARY)))
}

/// The debug build, which has the fault-injection command, whatever `$SAFESTREAM_MODULE` says.
pub fn debug_module() -> PathBuf {
    existing(deps_dir().join("../../debug/deps").join(LIBRARY))
}

/// A Python with redis-py: `$SAFESTREAM_PYTHON`, else the one that `scripts/python` provides.
pub fn python() -> PathBuf {
    from_env("SAFESTREAM_PYTHON").unwrap_or_else(|| {
        let mut script = Command::new(repository().join("scripts/python"));
        let output = script.stderr(Stdio::inherit()).output();
        let output = output.expect("scripts/python starts");
        assert!(output.status.success(), "scripts/python failed");
        String::from_utf8_lossy(&output.stdout).trim().into()
    })
}

/// Servers run in directories of their own, so a relative path is resolved here. A bare name is left for `PATH`.
fn from_env(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    match path.components().count() {
        1 if !path.is_file() => Some(path),
        _ => std::path::absolute(path).ok(),
    }
}

fn deps_dir() -> PathBuf {
    let binary = env::current_exe().expect("the running binary has a path");
    let dir = binary.parent().expect("the binary is in a directory");
    dir.to_owned()
}

fn existing(library: PathBuf) -> PathBuf {
    let found = library.canonicalize();
    found.unwrap_or_else(|error| panic!("{}: {error}; build it with cargo", library.display()))
}
