//! What a watched command asks for.

use super::{ClaimSyntax, ReadSyntax, ReadTarget, TrimSyntax, Words};
use crate::base::id::Id;

/// It names keys and groups by their places among the command's words, and borrows nothing.
pub enum Request {
    /// `XADD` and `XTRIM`, with the bound if that may remove an entry that a group is owed.
    Add(Option<TrimSyntax>),
    Trim(Option<TrimSyntax>),
    /// `XDEL`, or `XDELEX`, which can end pending entries too.
    DeleteEntries,
    Read(ReadSyntax),
    /// An `XREADGROUP` that is malformed, or has an option of a later server's.
    UnknownRead(Option<ReadTarget>),
    /// `XACK`, or `XACKDEL`, which also `deletes`.
    Acknowledge {
        deletes: bool,
    },
    Claim(ClaimSyntax),
    AutoClaim,
    /// `XNACK`.
    Release(ClaimSyntax),
    Group(GroupVerb),
    Delete,
    Rename,
    Copy,
    Move,
    Restore,
    Migrate,
    BeginTransaction,
    EndTransaction,
    Script,
    Watch,
    Acl,
    Module,
    Client,
    LogIn,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GroupVerb {
    Create,
    CreateConsumer,
    SetId,
    Destroy,
    DeleteConsumer,
    Other,
}

impl GroupVerb {
    fn of(words: &impl Words) -> Self {
        let verbs = [
            ("CREATE", Self::Create),
            ("CREATECONSUMER", Self::CreateConsumer),
            ("SETID", Self::SetId),
            ("DESTROY", Self::Destroy),
            ("DELCONSUMER", Self::DeleteConsumer),
        ];
        let found = verbs.into_iter().find(|(word, _)| words.is(1, word));
        found.map_or(Self::Other, |(_, verb)| verb)
    }
}

impl Request {
    /// `name` is the first of `words`. This runs for every command that the server gets.
    #[inline(always)]
    pub fn parse(name: &[u8], words: &impl Words) -> Option<Self> {
        // Setting this bit makes a letter lower case, and turns no other byte into a letter.
        let is = |lower: &[u8]| {
            name.iter()
                .zip(lower)
                .all(|(byte, letter)| byte | 0x20 == *letter)
        };
        Some(match name.len() {
            3 if is(b"del") => Self::Delete,
            3 if is(b"acl") => Self::Acl,
            4 if is(b"xadd") => Self::Add(TrimSyntax::parse(words, true)),
            4 if is(b"xack") => Self::Acknowledge { deletes: false },
            4 if is(b"xdel") => Self::DeleteEntries,
            4 if is(b"exec") => Self::EndTransaction,
            4 if is(b"copy") => Self::Copy,
            4 if is(b"move") => Self::Move,
            4 if is(b"eval") => Self::Script,
            4 if is(b"auth") => Self::LogIn,
            5 if is(b"hello") => Self::LogIn,
            5 if is(b"xtrim") => Self::Trim(TrimSyntax::parse(words, false)),
            5 if is(b"multi") => Self::BeginTransaction,
            5 if is(b"xnack") => Self::Release(ClaimSyntax::parse(words)),
            5 if is(b"fcall") => Self::Script,
            5 if is(b"watch") => Self::Watch,
            6 if is(b"xdelex") => Self::DeleteEntries,
            6 if is(b"module") => Self::Module,
            6 if is(b"unlink") => Self::Delete,
            6 if is(b"xgroup") => Self::Group(GroupVerb::of(words)),
            6 if is(b"xclaim") => Self::Claim(ClaimSyntax::parse(words)),
            6 if is(b"rename") => Self::Rename,
            6 if is(b"client") => Self::Client,
            7 if is(b"xackdel") => Self::Acknowledge { deletes: true },
            7 if is(b"discard") => Self::EndTransaction,
            7 if is(b"restore") => Self::Restore,
            7 if is(b"migrate") => Self::Migrate,
            7 if is(b"evalsha") || name.eq_ignore_ascii_case(b"eval_ro") => Self::Script,
            8 if name.eq_ignore_ascii_case(b"fcall_ro") => Self::Script,
            8 if is(b"renamenx") => Self::Rename,
            10 if is(b"xreadgroup") => ReadSyntax::parse(words)
                .map_or_else(|| Self::UnknownRead(ReadTarget::guess(words)), Self::Read),
            10 if is(b"xautoclaim") => Self::AutoClaim,
            10 if name.eq_ignore_ascii_case(b"evalsha_ro") => Self::Script,
            14 if is(b"restore-asking") => Self::Restore,
            _ => return None,
        })
    }

    /// Whether a client whose last command has this name may be running a script.
    pub fn may_run_script(name: &[u8]) -> bool {
        let request = Self::parse(name, &(name, &[][..]));
        matches!(request, Some(Self::Script | Self::EndTransaction))
    }
}

/// Of an `XACK`, or an `XACKDEL`, which has options and a count before them.
#[inline]
pub fn acknowledged_ids(words: &impl Words) -> impl Iterator<Item = Id> {
    let count = (3..words.count().min(6)).find(|&place| words.is(place, "IDS"));
    let places = count.map_or(3, |place| place + 2)..words.count();
    places.filter_map(|place| Id::parse(words.word(place)))
}
