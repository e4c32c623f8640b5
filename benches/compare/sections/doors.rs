//! The guard on overwrites, expiry and flushes.

use super::Section;
use crate::operations::Operation;
use crate::operations::doors::FREEING;

static OPERATIONS: [&Operation; 2 * FREEING.len()] = {
    let (mut all, mut next) = ([&FREEING[0][0]; 2 * FREEING.len()], 0);
    while next < all.len() {
        all[next] = &FREEING[next / 2][next % 2];
        next += 1;
    }
    all
};

pub const SECTION: Section = Section {
    name: "doors",
    about: "overwrites, expiry and flushes, with and without the guard",
    operations: &OPERATIONS,
    judge: |_, report| {
        for [native, guarded] in &FREEING {
            report.stalls_less(guarded, native, 50.0);
        }
    },
};
