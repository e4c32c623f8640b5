//! Asking before a change, and saying after Ctrl-C how things stand.

use std::io::{self, Write};
use std::process;
use std::sync::{Mutex, Once, PoisonError};

use anyhow::Result;

use crate::output::note;

/// What a shell reports for a command that Ctrl-C has ended.
const INTERRUPTED: i32 = 130;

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
            process::exit(INTERRUPTED);
        });
    });
}

pub fn say_on_interrupt(message: impl Into<String>) {
    let message = message.into();
    on_interrupt(move || note(format!("\n{message}")));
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
