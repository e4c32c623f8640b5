//! A program in a real pseudo-terminal, and the screen that a person would see.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::thread;

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};
use testkit::{eventually, eventually_some};

pub struct Terminal {
    /// The screen, and every byte that made it.
    seen: Arc<Mutex<(vt100::Parser, Vec<u8>)>>,
    keyboard: Box<dyn Write + Send>,
    child: Box<dyn Child + Send + Sync>,
    pty: Box<dyn MasterPty + Send>,
}

fn size([rows, cols]: [u16; 2]) -> PtySize {
    PtySize {
        rows,
        cols,
        ..PtySize::default()
    }
}

impl Terminal {
    /// `line` may start with variables, as for `env`.
    pub fn start(line: &[&str], [rows, columns]: [u16; 2]) -> Self {
        let pair = native_pty_system()
            .openpty(size([rows, columns]))
            .expect("a pseudo-terminal");
        let mut command = CommandBuilder::new("env");
        command.args([
            "-u",
            "NO_COLOR",
            "-u",
            "REDISCLI_AUTH",
            "TERM=xterm-256color",
        ]);
        command.args(line);
        let child = pair
            .slave
            .spawn_command(command)
            .expect("the program starts");
        let seen = Arc::new(Mutex::new((
            vt100::Parser::new(rows, columns, 0),
            Vec::new(),
        )));
        let (mut output, shared) = (
            pair.master.try_clone_reader().expect("a reader"),
            seen.clone(),
        );
        thread::spawn(move || {
            let mut chunk = [0; 16_384];
            while let Ok(length @ 1..) = output.read(&mut chunk) {
                let (parser, bytes) = &mut *shared.lock().expect("the screen");
                parser.process(&chunk[..length]);
                bytes.extend(&chunk[..length]);
            }
        });
        Self {
            seen,
            keyboard: pair.master.take_writer().expect("a writer"),
            child,
            pty: pair.master,
        }
    }

    pub fn screen(&self) -> vt100::Screen {
        self.seen.lock().expect("the screen").0.screen().clone()
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.seen.lock().expect("the screen").1.clone()
    }

    /// Waits until the screen has all of `parts`, and answers its text.
    #[track_caller]
    pub fn shows(&self, parts: &[&str]) -> String {
        eventually_some(&format!("the screen shows {parts:?}"), || {
            Some(self.screen().contents())
                .filter(|text| parts.iter().all(|part| text.contains(part)))
        })
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard
            .write_all(keys.as_bytes())
            .expect("the keys are sent");
    }

    pub fn resize(&mut self, [rows, columns]: [u16; 2]) {
        self.pty.resize(size([rows, columns])).expect("a new size");
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> u32 {
        let code = eventually_some("the program ends", || {
            self.child.try_wait().expect("a child")
        })
        .exit_code();
        eventually("the screen is given back", || {
            !self.screen().alternate_screen()
        });
        code
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- the screen ---\n{}", self.screen().contents());
        }
        // This fails only for a program that has ended.
        let _ = self.child.kill();
    }
}
