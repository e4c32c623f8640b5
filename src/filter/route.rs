//! Rewrites a command for the stand-in that is to run it.

use super::Command;
use crate::delivery::READ_COMMAND;
use crate::guard::Rewrite;
use crate::native::ReadSyntax;

pub enum Route<'a> {
    Rewrite(Rewrite),
    /// An `XREADGROUP` becomes [`READ_COMMAND`].
    Read(&'a ReadSyntax),
}

impl Route<'_> {
    pub fn to(stand_in: &'static str) -> Self {
        Self::Rewrite(Rewrite::to(stand_in))
    }

    pub fn apply(self, command: &mut impl Command) {
        match self {
            Self::Rewrite(rewrite) => {
                command.replace(0, rewrite.name.as_bytes());
                if let Some(word) = rewrite.first_argument {
                    command.replace(1, word.as_bytes());
                }
            }
            Self::Read(read) => redirect_read(command, read),
        }
    }
}

/// The words of [`READ_COMMAND`] for an `XREADGROUP`. A cluster routes a module's command only by a
/// key at a fixed place. So the group and the consumer go first, and the first key replaces `GROUP`.
pub fn read_words<'a>(words: &[&'a [u8]], read: &ReadSyntax) -> Vec<&'a [u8]> {
    let mut redirected = words.to_vec();
    redirected[1..read.first_group + 2].rotate_right(3);
    (redirected[0], redirected[1]) = (READ_COMMAND.as_bytes(), words[read.keys.start]);
    redirected
}

fn redirect_read(command: &mut impl Command, read: &ReadSyntax) {
    // Nearly every client sends `GROUP` first.
    if read.first_group > 2 {
        let words = read_words(&command.words(), read);
        let moved: Vec<_> = words[2..read.first_group + 2]
            .iter()
            .map(|word| word.to_vec())
            .collect();
        (2..)
            .zip(moved)
            .for_each(|(place, word)| command.replace(place, &word));
    }
    command.repeat(read.keys.start, 1);
    command.replace(0, READ_COMMAND.as_bytes());
}
