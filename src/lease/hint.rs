//! What a native command may have changed for a group, and so where to look.

use super::{GroupState, Moment};
use crate::stream::Id;
use std::rc::{Rc, Weak};

#[derive(Clone, Copy)]
pub enum Hint {
    Entry(Id),
    /// There may be room under the cap, or the stream may have gone.
    Readers,
    /// Entries may have been acknowledged, which lets the next in their lines go.
    Settlements,
    /// The group may have gone, and another may take its name.
    Lines,
    /// Another stream may have taken the name.
    WholeList,
}

impl Hint {
    pub fn tell(self, state: &Rc<GroupState>) {
        match self {
            Hint::Entry(id) => {
                state.limiters().forget_pending();
                if state.has_retry_rule() {
                    state.expect(id..=id, 0, 0);
                }
            }
            Hint::Readers => state.call_readers(),
            Hint::Settlements => state.check_settlements(),
            Hint::Lines => state.forget_lines(),
            Hint::WholeList => state.start_over(state.now()),
        }
    }
}

/// The filter sees a command when it is queued, so its hint is given again at each `EXEC`.
pub struct QueuedHint(pub Weak<GroupState>, pub Hint, pub Moment);
