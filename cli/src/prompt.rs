//! Asking before a change, and saying after Ctrl-C how things stand.

use std::io::{self, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, Once, PoisonError};
use std::{process, thread};

use anyhow::Result;
use nix::sys::signal::{SIGHUP, SIGINT, SIGTERM, SigSet};

use crate::Outcome;
use crate::output::note;

type Farewell = Box<dyn FnOnce() + Send>;

static FAREWELL: Mutex<Option<Farewell>> = Mutex::new(None);

#[derive(clap::Args)]
pub struct Consent {
    /// Go ahead without asking
    #[arg(long, short)]
    pub yes: bool,
    /// Show what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

/// From now on, Ctrl-C runs `farewell` and exits. It has a thread of its own, so it works while a node hangs.
pub fn on_interrupt(farewell: impl FnOnce() + Send + 'static) {
    static HANDLER: Once = Once::new();
    let held = || FAREWELL.lock().unwrap_or_else(PoisonError::into_inner);
    *held() = Some(Box::new(farewell));
    HANDLER.call_once(|| {
        // Without the handler Ctrl-C still ends the program, only silently.
        let _ = ctrlc::set_handler(move || {
            // The lock stays held, so that the main thread starts no further step.
            let mut farewell = held();
            farewell.take().into_iter().for_each(|farewell| farewell());
            process::exit(Outcome::Interrupted as i32);
        });
        // The handler's thread takes them instead. Here, one would break off the read of a reply.
        let _ = SigSet::from_iter([SIGINT, SIGTERM, SIGHUP]).thread_block();
    });
}

pub fn say_on_interrupt(message: impl Into<String>) {
    let message = message.into();
    on_interrupt(move || note(format!("\n{message}")));
}

/// From now on Ctrl-C only sets this, for work that has to finish its step. A node that hangs ends that step by its timeout.
pub fn defer_interrupt() -> &'static AtomicBool {
    static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);
    on_interrupt(|| {
        IS_INTERRUPTED.store(true, Relaxed);
        loop {
            thread::park();
        }
    });
    &IS_INTERRUPTED
}

pub const UNCHANGED: &str = "Nothing was changed.";

pub fn confirm() -> Result<bool> {
    say_on_interrupt(UNCHANGED);
    write!(io::stderr(), "Go ahead? [y/N] ")?;
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer)? == 0 {
        note("\nThere is nobody to ask. Pass --yes to go ahead.");
    }
    let is_yes = ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
    if !is_yes {
        note(UNCHANGED);
    }
    Ok(is_yes)
}
